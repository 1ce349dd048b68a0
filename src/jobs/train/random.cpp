#include "jobs/train/random.h"

#include <cmath>

#include "graph/nn/movement.h"

namespace minitvm::training {
namespace {

using nn::Array;

Array shifted(const Array& x, int bits) { return nn::map(ScalarOp::ShiftRight, {x, bits}); }
Array folded(const Array& x, int bits) { return x ^ shifted(x, bits); }

/// MurmurHash3's finaliser. Vector units multiply 32 bits far faster than 64.
Array mixed32(const Array& x) {
  return folded(folded(folded(x, 16) * 0x85ebca6bU, 13) * 0xc2b2ae35U, 16);
}

}  // namespace

Array bernoulli(const Array& probability, const Dims& shape, const Array& key) {
  constexpr int kBits = 24;  // as many as a float32 has
  const auto low_half = [](const Array& x) { return cast(x, DataType::UInt32); };
  const Array index = low_half(nn::reshape(nn::iota(key.builder(), product(shape)), shape));
  // The hash takes two rounds. With one, two keys would give the same numbers in another order.
  const Array hash = mixed32(mixed32(index + low_half(key)) ^ low_half(shifted(key, 32)));
  return less(shifted(hash, 32 - kBits), low_half(probability * (1 << kBits)));
}

Tensor initial_weights(const Shape& shape, int64_t inputs, uint64_t key) {
  Tensor weights(DataType::Float32, shape);
  const double bound = std::sqrt(1 / double(inputs));
  for (uint64_t i = 0; float& weight : weights.values<float>()) {
    weight = static_cast<float>(bound * (std::ldexp(double(derived_key(key, i++)), -63) - 1));
  }
  return weights;
}

Ints shuffled(int64_t count, uint64_t seed, int64_t number) {
  const uint64_t key = derived_key(derived_key(~seed, 0), number);
  Ints order = sequence(0, count);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[derived_key(key, i) % i]);
  return order;
}

}  // namespace minitvm::training
