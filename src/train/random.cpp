#include "train/random.h"

#include "nn/movement.h"

namespace minitvm::training {
namespace {

using nn::Array;

// The increment and the multipliers of Steele, Lea and Flood's SplitMix64.
constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
constexpr uint64_t kFirstFactor = 0xbf58476d1ce4e5b9;
constexpr uint64_t kSecondFactor = 0x94d049bb133111eb;

uint64_t derived_key(uint64_t key, uint64_t number) {
  uint64_t x = key + (number + 1) * kIncrement;
  x = (x ^ (x >> 30)) * kFirstFactor;
  x = (x ^ (x >> 27)) * kSecondFactor;
  return x ^ (x >> 31);
}

Array shifted(const Array& x, int bits) { return nn::map(ScalarOp::ShiftRight, {x, bits}); }
Array folded(const Array& x, int bits) { return x ^ shifted(x, bits); }

/// MurmurHash3's finaliser. Vector units multiply 32 bits far faster than 64.
Array mixed32(const Array& x) {
  return folded(folded(folded(x, 16) * 0x85ebca6bU, 13) * 0xc2b2ae35U, 16);
}

}  // namespace

Array derived_key(const Array& key, const nn::Operand& number) {
  const auto bits = [&](uint64_t value) {
    return nn::scalar(key.builder(), Scalar::from_bits(DataType::UInt64, value));
  };
  const Array x = key + (number + bits(1)) * bits(kIncrement);
  return folded(folded(folded(x, 30) * bits(kFirstFactor), 27) * bits(kSecondFactor), 31);
}

Array occurs(const Array& probability, const Dims& shape, const Array& key) {
  constexpr int kBits = 24;  // as many as a float32 has
  const auto low_half = [](const Array& x) { return cast(x, DataType::UInt32); };
  const Array index = low_half(nn::reshape(nn::iota(key.builder(), product(shape)), shape));
  // Two rounds: with one, two keys would give the same numbers in another order.
  const Array hash = mixed32(mixed32(index + low_half(key)) ^ low_half(shifted(key, 32)));
  return less(shifted(hash, 32 - kBits), low_half(probability * (1 << kBits)));
}

Ints shuffled(int64_t count, uint64_t seed, int64_t number) {
  const uint64_t key = derived_key(derived_key(~seed, 0), number);
  Ints order = sequence(0, count);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[derived_key(key, i) % i]);
  return order;
}

}  // namespace minitvm::training
