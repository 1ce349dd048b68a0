#pragma once

#include "nn/window.h"
#include "onnx/node.h"

namespace minitvm::onnx {

/// The convolution that the node's attributes describe, for Conv and its quantized forms.
nn::Array convolve(const Node& n, const nn::Array& x, const nn::Array& filter,
                   const std::optional<nn::Array>& bias,
                   std::optional<DataType> accumulator = std::nullopt);

}  // namespace minitvm::onnx
