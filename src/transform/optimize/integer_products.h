#pragma once

// Products and convolutions whose operands are known to be quantized.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::optimize {

/// The type that quantized values stand for.
inline constexpr DataType kReal = DataType::Float32;

/// A value that equals (integers - shift - zero) * scale. Those two have the integers' rank, or
/// none, and broadcast.
struct Quantized {
  /// Int8 or uint8.
  nn::Array integers;
  int64_t shift = 0;
  std::optional<nn::Array> zero;
  /// Float32. Without one, the value is an integer itself.
  std::optional<nn::Array> scale;

  /// If `block` is not 0, the scale and the zero have an element for each block along the axis.
  int64_t block = 0;
  int64_t block_axis = 0;
  /// Whether the integers lie in [-8, 7], or if they are unsigned in [0, 15].
  bool is_four_bits = false;
};

/// The most terms that an int32 is sure to hold.
constexpr int64_t longest_integer_sum(bool weights_have_zero_point) {
  return INT32_MAX / UINT8_MAX / (weights_have_zero_point ? UINT8_MAX : -INT8_MIN);
}

/// `op` is a Contract or a Conv. Each gives nothing where a scale varies along the sum.

/// In integers alone, and exact.
std::optional<nn::Array> integer_product(const ir::Op& op, const Quantized& x,
                                         const Quantized& weights);

/// In floats, with constant weights that stay narrow in memory.
std::optional<nn::Array> weight_only_product(const ir::Op& op, const nn::Array& x,
                                             const Quantized& weights);

}  // namespace minitvm::optimize
