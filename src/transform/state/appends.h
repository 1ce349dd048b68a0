#pragma once

// A model that keeps a growing tensor, such as a KV cache, is exported as
//
//   present = concat(past, added)
//
// which copies all of the past at every step. Given a buffer with room to spare, it becomes
//
//   buffer' = update_slice(buffer, added), at the past's length
//   present = slice(buffer'), up to the new length
//
// The update happens in place, and the slice is a view.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::state {

/// Inlines and simplifies a module whose weights are constants, so that its appends can be seen.
ir::Module with_appends_exposed(const ir::Module& module);

/// An output that is an input with more elements after it.
struct Append {
  size_t output = 0;
  const ir::Node* node = nullptr;
  int64_t axis = 0;
  /// The type of what is added.
  ir::Type added;
};

/// Finds the append to an input of the entry. The node may also be nn::kUpdatedKvCache, which is an
/// append only if no sample is padded, and may lie between two nn::kShiftedKvCache.
std::optional<Append> append_to(const ir::Function& entry, size_t input);

/// Gives the buffer with `added` written from `start` on along the axis.
nn::Array written_at(const nn::Array& buffer, const nn::Array& added, int64_t axis,
                     const Dim& start);

}  // namespace minitvm::state
