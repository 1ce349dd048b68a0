#pragma once

// Writes a plan into its model, as QuantizeLinear and DequantizeLinear nodes around the float ones.

#include "jobs/quantize/plan.h"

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

/// The weights stay float, and are rounded as the model runs.
edit::Model model_with_float_weights(const Plan& plan, const Chosen& chosen);

}  // namespace minitvm::quantize
