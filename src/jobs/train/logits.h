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

  /// Computes the logits from x, which stands for `value` in a new graph.
  nn::Array from(const nn::Array& x) const;
};

struct FinalActivation {
  /// The node of the entry's body whose result is replaced by the logits. Only reshapes and
  /// transposes lie between it and the first output.
  const ir::Node* node = nullptr;
  /// The logits' value belongs to the entry's body, and their axis is an axis of the output.
  Logits logits;
};

// These functions find both the operator itself and the formulas that spell it out. The node is
// null if the model ends in neither. The inputs in `variables` are never taken for a formula's
// constants.

/// This one also finds a log-softmax.
FinalActivation final_softmax(const ir::Module& module, const Ints& variables);
FinalActivation final_sigmoid(const ir::Module& module, const Ints& variables);

}  // namespace minitvm::training
