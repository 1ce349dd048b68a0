#pragma once

// Linear quantization, in which a real number is (integer - zero_point) * scale. The scale and the
// zero point broadcast to the data.

#include "nn/array.h"

namespace minitvm::nn {

/// To the zero point's type. The division is done in x's, halves round to even, and the result
/// saturates.
Array quantize(const Array& x, const Array& scale, const Array& zero_point);

/// To the scale's type.
Array dequantize(const Array& x, const Array& scale, const Array& zero_point);

}  // namespace minitvm::nn
