#pragma once

// Several families of operators share these builders.

#include "graph/nn/window.h"
#include "onnx/import/node.h"

namespace minitvm::onnx {

/// Builds the convolution that the node's attributes describe, for Conv and its quantized forms.
nn::Array convolve(const Node& n, const nn::Array& x, const nn::Array& filter,
                   const std::optional<nn::Array>& bias,
                   std::optional<DataType> accumulator = std::nullopt);

Ints spatial_axes(const nn::Array& x);
nn::Pooling pooling_of(const Node& n, const nn::Array& x);
nn::Sliding sliding_of(const Node& n, const nn::Array& x, const Dims& window);

nn::Array gemm(const Node& n);

/// Gives the weight of an element at a distance of at most 2, by Keys's cubic filter with the
/// coefficient `a`.
nn::Array cubic_weight(const nn::Array& distance, double a);

}  // namespace minitvm::onnx
