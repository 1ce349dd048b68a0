#include "support/base/conversion.h"

#include <algorithm>
#include <bit>

#include "support/base/float_mode.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"

namespace minitvm {
namespace {

// A model's weights are narrowed by the hundred million, so these two have loops of their own,
// written without branches so that they vectorize.

constexpr int32_t kMagnitude = 0x7FFFFFFF;
constexpr int32_t kInfinityBits = 0x7F800000;

/// Drops the lowest bits, rounding to the nearest and ties to even.
uint32_t shift_rounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

uint16_t to_bfloat16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const bool is_nan = static_cast<int32_t>(bits & kMagnitude) > kInfinityBits;
  return is_nan ? (bits >> 16) | 0x40 : shift_rounding(bits, 16);
}

uint16_t to_float16(float x) {
  constexpr int32_t kLeastNormal = (127 - 14) << 23;
  constexpr int32_t kExponentShift = (127 - 15) << 23;
  constexpr int32_t kBeyondRange = (127 + 16) << 23;
  const auto bits = std::bit_cast<uint32_t>(x);
  const auto magnitude = static_cast<int32_t>(bits & kMagnitude);
  // Float32 numbers near one half are as far apart as float16's subnormals, so adding one half
  // rounds to a multiple of that spacing.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = shift_rounding(std::min(magnitude, kBeyondRange) - kExponentShift, 13);
  const uint32_t rounded = magnitude < kLeastNormal ? subnormal : normal;
  return ((bits >> 16) & 0x8000) | (magnitude > kInfinityBits ? 0x7E00 : rounded);
}

}  // namespace

Tensor converted(const Tensor& tensor, DataType dtype) {
  if (dtype == tensor.dtype()) return copy_of(tensor);
  const StandardFloatMode mode;
  Tensor copy(dtype, tensor.shape());
  auto* narrow = static_cast<uint16_t*>(copy.data());
  if (tensor.dtype() == DataType::Float32 && dtype == DataType::Float16) {
    for (const float x : tensor.values<float>()) *narrow++ = to_float16(x);
  } else if (tensor.dtype() == DataType::Float32 && dtype == DataType::BFloat16) {
    for (const float x : tensor.values<float>()) *narrow++ = to_bfloat16(x);
  } else {
    for (int64_t i = 0; i < copy.size(); ++i) set_element(copy, i, element(tensor, i));
  }
  return copy;
}

}  // namespace minitvm
