// ONNX's QuantizeLinear and DequantizeLinear, as nodes that an editor adds.

#pragma once

#include "transform/quantize/editor.h"

namespace minitvm::quantize {

/// A scale and a zero point: scalars, vectors along `axis`, or one for each block along `axis`.
struct Scaling {
  nn::Array scale;
  std::optional<nn::Array> zero_point;
  int64_t axis = 0;
  int64_t block = 0;
};

/// Differentiating through the rounding is an error, unless it is to be trained through.
nn::Array quantize_linear(Editor& editor, const nn::Array& x, const Scaling& scaling,
                          bool is_trainable);

struct Dequantizing {
  bool is_four_bits = false;
  /// The value that the integers were rounded from. If it is given, it gets the gradient of the
  /// result wherever it was not clipped: the straight-through estimator.
  std::optional<nn::Array> original;
};

nn::Array dequantize_linear(Editor& editor, const nn::Array& x, const Scaling& scaling,
                            const Dequantizing& how = {});

}  // namespace minitvm::quantize
