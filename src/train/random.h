#pragma once

// Random numbers are hashes of counters. They need no state, and are the same on every machine and
// at any thread count.

#include "nn/array.h"

namespace minitvm::training {

/// A uint64 scalar for each number, unrelated to `key` and to the others.
nn::Array derived_key(const nn::Array& key, const nn::Operand& number);

/// Bools, each true with the probability given by a float32 scalar.
nn::Array occurs(const nn::Array& probability, const Dims& shape, const nn::Array& key);

/// 0, 1, ..., count - 1 in an order that the seed and the number decide.
Ints shuffled(int64_t count, uint64_t seed, int64_t number);

}  // namespace minitvm::training
