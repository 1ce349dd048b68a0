#include "graph/nn/random.h"

#include <cmath>
#include <numbers>

#include "graph/nn/movement.h"

namespace minitvm::nn {
namespace {

// These are the increment and the multipliers of Steele, Lea and Flood's SplitMix64.
constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
constexpr uint64_t kFirstFactor = 0xbf58476d1ce4e5b9;
constexpr uint64_t kSecondFactor = 0x94d049bb133111eb;

Array folded(const Array& x, int bits) { return x ^ map(ScalarOp::ShiftRight, {x, bits}); }

int significant_bits(DataType dtype) {
  if (is_narrow_float(dtype)) return dtype == DataType::Float16 ? 11 : 8;
  return dtype == DataType::Float32 ? 24 : 53;
}

}  // namespace

uint64_t derived_key(uint64_t key, uint64_t number) {
  uint64_t x = key + (number + 1) * kIncrement;
  x = (x ^ (x >> 30)) * kFirstFactor;
  x = (x ^ (x >> 27)) * kSecondFactor;
  return x ^ (x >> 31);
}

Array derived_key(const Array& key, const Operand& number) {
  const auto bits = [&](uint64_t value) {
    return scalar(key.builder(), Scalar::from_bits(DataType::UInt64, value));
  };
  const Array x = key + (number + bits(1)) * bits(kIncrement);
  return folded(folded(folded(x, 30) * bits(kFirstFactor), 27) * bits(kSecondFactor), 31);
}

Array random_bits(const Array& key, const Dims& shape) {
  const Array index = reshape(iota(key.builder(), product(shape)), shape);
  return derived_key(key, cast(index, DataType::UInt64));
}

Array uniform(const Array& key, const Dims& shape, DataType dtype) {
  const int bits = significant_bits(dtype);
  const Array hash = map(ScalarOp::ShiftRight, {random_bits(key, shape), 64 - bits});
  return cast(hash, DataType::Float64) * std::ldexp(1.0, -bits);
}

Array normal(const Array& key, const Dims& shape) {
  // This is the Box-Muller transform.
  const Array radius = sqrt(-2 * log(1 - uniform(derived_key(key, 0), shape)));
  return radius * cos(2 * std::numbers::pi * uniform(derived_key(key, 1), shape));
}

}  // namespace minitvm::nn
