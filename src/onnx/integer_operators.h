#pragma once

// A runtime finds its integer kernels by matching patterns of QuantizeLinear and DequantizeLinear
// around a float node. Where none matches, it dequantizes the weights at every run and multiplies
// floats, which is slower than the float model.

#include "onnx/edit.h"

namespace minitvm::onnx {

/// The model with ConvInteger or MatMulInteger for each layer of bytes that ONNX Runtime has no
/// pattern for. The results are the same.
edit::Model with_integer_operators(edit::Model model);

}  // namespace minitvm::onnx
