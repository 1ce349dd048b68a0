#pragma once

// Products and convolutions whose operands are known to be quantized.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::optimize {

/// The type that quantized values stand for.
inline constexpr DataType kReal = DataType::Float32;

/// Describes a value that equals (integers - shift - zero) * scale. `zero` and `scale` are scalars,
/// or have the rank of the integers and broadcast to them.
struct Quantized {
  /// The integers are int8 or uint8.
  nn::Array integers;
  int64_t shift = 0;
  std::optional<nn::Array> zero;
  /// The scale is float32. If there is none, the value is itself an integer.
  std::optional<nn::Array> scale;

  /// If `block` is not 0, the scale and the zero have an element for each block along the axis.
  int64_t block = 0;
  int64_t block_axis = 0;
  /// Whether the integers lie in [-8, 7], or if they are unsigned in [0, 15].
  bool is_four_bits = false;
  /// As in nn::Blocks.
  int64_t activation_bits = 0;
};

inline bool has_zero(const Quantized& x) { return x.shift != 0 || x.zero; }
/// Gives the whole zero point, which is `shift` plus `zero`.
nn::Array zero_of(const Quantized& x, DataType dtype);

/// Returns the most products of bytes that an int32 sum is sure to hold.
constexpr int64_t longest_integer_sum(bool weights_have_zero_point) {
  return INT32_MAX / UINT8_MAX / (weights_have_zero_point ? UINT8_MAX : -INT8_MIN);
}

/// In the functions below, `op` is a Contract or a Conv. They return nothing for operands that
/// they cannot handle, such as those whose scale varies from one term of the sum to the next.

/// Computes the sums exactly in integers, and then scales them.
std::optional<nn::Array> integer_product(const ir::Op& op, const Quantized& x,
                                         const Quantized& weights);

/// Multiplies floats by integer weights with integer sums. Each row of x is rounded to 16 bits, and
/// its high and low bytes become two rows. With few rows that costs next to nothing over one byte,
/// since the time goes into reading the weights.
std::optional<nn::Array> two_byte_product(const ir::Op& op, const nn::Array& x,
                                          const Quantized& weights);

/// Gives the same values as signed bytes.
Quantized as_signed(Quantized x);

/// Computes the sums in floats, from constant weights that stay integers in memory.
std::optional<nn::Array> weight_only_product(const ir::Op& op, const nn::Array& x,
                                             const Quantized& weights);

}  // namespace minitvm::optimize
