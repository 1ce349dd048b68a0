#pragma once

// A runtime finds its integer kernels by matching patterns of QuantizeLinear and DequantizeLinear
// around a float node. Where none matches, it dequantizes the weights at every run and multiplies
// floats, which is slower than the float model.

#include "onnx/edit.h"

namespace minitvm::onnx {

/// Rewrites each 8-bit layer that ONNX Runtime has no pattern for as ConvInteger or MatMulInteger,
/// followed by its scale and bias in floats. The results do not change.
edit::Model with_integer_operators(edit::Model model);

}  // namespace minitvm::onnx
