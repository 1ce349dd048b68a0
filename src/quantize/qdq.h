#pragma once

// Writes a plan into its model, as QuantizeLinear and DequantizeLinear nodes around the float ones.

#include "quantize/plan.h"

namespace minitvm::quantize {

edit::Model quantized_model(const Plan& plan, const Chosen& chosen);

/// Every layer is there twice, and a bool input says whether its quantized result goes on. So one
/// compile serves for trying any choice of layers with the real kernels.
struct SwitchedModel {
  Graph graph;
  /// The inputs, by layer. After the model's own outputs come two for each layer: the sums of the
  /// squares of its float result, and of the difference from it.
  edit::Names switches;
};
SwitchedModel switched_model(const Plan& plan);

/// The weights stay float, and gradients pass straight through the rounding.
Graph trainable_model(const Plan& plan);
/// Stores as integers the weights that a model quantizes.
edit::Model with_integer_weights(const Graph& graph);

}  // namespace minitvm::quantize
