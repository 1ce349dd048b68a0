#pragma once

// In linear quantization a real number is (integer - zero_point) * scale. The scale and the
// zero point broadcast to the data.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// The result has the zero point's type. The division is done in x's type, halves round to even,
/// and the result saturates.
Array quantize(const Array& x, const Array& scale, const Array& zero_point);

/// The result has the scale's type.
Array dequantize(const Array& x, const Array& scale, const Array& zero_point);

struct Blocks {
  int64_t axis = 0;
  int64_t length = 0;
  /// Unless this is 0, it promises that the integers need no more bits.
  int64_t bits = 0;
  /// If this is 8 or 16, a product with these weights may round its other operand to integers of so
  /// many bits, with a scale for each short run of them.
  int64_t activation_bits = 0;

  /// These convert to and from the composite that `dequantize_blocks` adds.
  ir::Composite op() const;
  static Blocks of(const ir::Node& node);
};

/// The scale and the zero point have x's rank, and an element for each block.
Array dequantize_blocks(const Array& x, const Array& scale, const Array& zero_point, Blocks blocks);

/// Gives the first `count` numbers of `bits` bits in each row of bytes, the lowest bits first.
Array unpacked(const Array& bytes, const Dims& rows, int64_t bits, const Dim& count);

/// Gives a matrix whose rows are packed in whole blocks, as in ONNX Runtime's MatMulNBits. Zero
/// points are floats or are packed too, and by default lie in the middle of the unsigned integers.
Array dequantize_packed(const Array& bytes, const Array& scales,
                        const std::optional<Array>& zero_points, const Dims& shape,
                        const Blocks& blocks);

/// Subtracts the zero point from 8-bit integers, and gives int16.
Array centre(const Array& x, const Array& zero_point);

/// These are the tags of the composites above.
inline constexpr std::string_view kQuantize = "quantize";
inline constexpr std::string_view kDequantize = "dequantize";
inline constexpr std::string_view kDequantizeBlocks = "dequantize_blocks";
inline constexpr std::string_view kCentre = "centre";
bool is_quantization(const ir::Node& node);

}  // namespace minitvm::nn
