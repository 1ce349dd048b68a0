#pragma once

// The cross-entropies include their own softmax or sigmoid, so they read what comes before the one
// that ends a model.

#include <optional>

#include "graph/nn/array.h"
#include "jobs/train/dataflow.h"

namespace minitvm::training {

/// The logits are `factor` times `value`, or with `is_exponential` its logarithm.
struct Logits {
  ir::Value value{};
  double factor = 1;
  bool is_exponential = false;
  /// The axis of the classes, if that is known.
  std::optional<int64_t> axis;

  /// Computes them from what stands for `value` in a new graph.
  nn::Array from(const nn::Array& x) const;
};

struct Head {
  /// The node of the entry's body whose result the logits take the place of. Only reshapes and
  /// transposes lie between it and the first output.
  const ir::Node* node = nullptr;
  /// Their value is one of the entry's body, and their axis is one of the output.
  Logits logits;
};

// These find the operator itself, and the ways of spelling it out. The node is null if there is
// neither. The inputs in `variables` are not taken for a formula's constants.

/// It also finds the logarithm of one.
Head final_softmax(const ir::Module& module, const Ints& variables);
Head final_sigmoid(const ir::Module& module, const Ints& variables);

}  // namespace minitvm::training
