#pragma once

#include "graph/nn/random.h"

namespace minitvm::training {

using nn::derived_key;

/// Bools, each true with the probability given by a float32 scalar.
nn::Array occurs(const nn::Array& probability, const Dims& shape, const nn::Array& key);

/// 0, 1, ..., count - 1 in an order that the seed and the number decide.
Ints shuffled(int64_t count, uint64_t seed, int64_t number);

}  // namespace minitvm::training
