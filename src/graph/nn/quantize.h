#pragma once

// In linear quantization a real number is (integer - zero_point) * scale. The scale and the
// zero point broadcast to the data.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// The result has the zero point's type. The division is done in x's type, halves round to even,
/// and the result saturates.
Array quantize(const Array& x, const Array& scale, const Array& zero_point);

/// The result has the scale's type.
Array dequantize(const Array& x, const Array& scale, const Array& zero_point);

/// The scale and the zero point have x's rank, and an element for each `block` along `axis`. If
/// `bits` is not 0, it promises that x's elements need no more.
Array dequantize_blocks(const Array& x, const Array& scale, const Array& zero_point, int64_t axis,
                        int64_t block, int64_t bits = 0);

/// Subtracts the zero point from 8-bit integers, and gives int16.
Array centre(const Array& x, const Array& zero_point);

/// These are the tags of the composites above.
inline constexpr std::string_view kQuantize = "quantize";
inline constexpr std::string_view kDequantize = "dequantize";
inline constexpr std::string_view kDequantizeBlocks = "dequantize_blocks";
inline constexpr std::string_view kCentre = "centre";
bool is_quantization(const ir::Node& node);

}  // namespace minitvm::nn
