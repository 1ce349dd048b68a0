// Rewrites a float model in QDQ form: with QuantizeLinear and DequantizeLinear around its layers.

#pragma once

#include <string>
#include <vector>

#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// The model with integers in each layer to which the plan gives integer weights. The layers in
/// `dynamic` find their scales at run time, even if the mode is static.
ir::Module quantized_model(const Rounding& rounding, const precision::Plan& plan,
                           const Chosen& dynamic = {});

/// As quantized_model, but the weights stay float and are rounded as the model runs. Gradients pass
/// straight through the rounding.
ir::Module trainable_model(const Rounding& rounding, const precision::Plan& plan);

/// Every layer is there twice, and a bool input says whether its quantized result goes on. So one
/// compile serves for trying any choice of layers with the real kernels.
struct SwitchedModel {
  ir::Module module;
  /// The names of the inputs, by layer. After the model's own outputs comes a matrix for each
  /// layer, with a row for each time that the layer ran. A row holds the sum of the squares of the
  /// float result, and that of the quantized result's difference from it.
  std::vector<std::string> switches;
};
SwitchedModel switched_model(const Rounding& rounding, bool is_dynamic = false);

}  // namespace minitvm::quantize
