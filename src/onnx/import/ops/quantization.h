#pragma once

// ONNX Runtime's quantized operators share these builders with their float forms.

#include <functional>

#include "onnx/import/node.h"

namespace minitvm::onnx {

/// Gives the real values of an input X, from the inputs X_scale and X_zero_point. Those may vary
/// along `axis`.
nn::Array dequantized(const Node& n, std::string_view input, int64_t axis = 0);
/// Quantizes x as DynamicQuantizeLinear does, and dequantizes it again.
nn::Array dynamically_rounded(const nn::Array& x);

/// Builds ONNX Runtime's Attention from the product of its input and its weights.
nn::Arrays attention_of_projection(const Node& n, nn::Array packed);
/// Builds EmbedLayerNormalization, whose tables and weights `weight` gives by name.
nn::Arrays embed_layer_norm(const Node& n,
                            const std::function<nn::Array(std::string_view)>& weight);

}  // namespace minitvm::onnx
