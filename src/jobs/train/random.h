#pragma once

#include "graph/nn/random.h"

namespace minitvm::training {

using nn::derived_key;

/// A tensor of bools, each of which is true with the probability that a float32 scalar gives.
nn::Array bernoulli(const nn::Array& probability, const Dims& shape, const nn::Array& key);

/// Draws the float32 weights of a layer with this many inputs, as PyTorch does.
Tensor initial_weights(const Shape& shape, int64_t inputs, uint64_t key);

/// A permutation of 0, 1, ..., count - 1 that depends only on the seed and the number.
Ints shuffled(int64_t count, uint64_t seed, int64_t number);

}  // namespace minitvm::training
