#pragma once

// Batching turns a computation on one example into the same computation on many. A value that
// differs between examples gets a new first axis, and one that they share is computed once:
//
//   y = contract x, w        x: [3]      becomes       y = contract x, w        x: [batch, 3]
//   z = add y, bias          w: [3, 4]                 b = broadcast bias {shape=[batch, 4]}
//                                                      z = add y, b

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/builder.h"

namespace minitvm::batching {

struct Batched {
  ir::Value value;
  /// Whether the value has the batch as its first axis. If not, all examples share it.
  bool is_batched = false;
};
using Batch = std::vector<Batched>;

/// The functions of the module that is being built.
struct Library {
  /// Gives null for a function that has no body yet.
  std::function<const ir::Function*(const std::string& name)> find;
  /// Adds a function under an unused name that starts with its own, and returns that name.
  std::function<std::string(ir::Function)> add;
};

/// Applies `body`, which is written for one example, to `size` examples at once. Throws Error if a
/// result is not a tensor of one shape for all of them.
Batch batch(ir::Builder& builder, const Library& library, const Dim& size, const Batch& operands,
            const ir::Builder::Body& body);

/// The value with the batch as its first axis, which is a broadcast if the examples share it.
ir::Value with_batch_axis(ir::Builder& builder, const Batched& x, const Dim& size);

}  // namespace minitvm::batching
