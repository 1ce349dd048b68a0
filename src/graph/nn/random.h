#pragma once

// Random numbers are hashes of counters. They need no state, and are the same on every machine and
// at any thread count.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives a uint64 for each number, unrelated to `key` and to the others.
Array derived_key(const Array& key, const Operand& number);
uint64_t derived_key(uint64_t key, uint64_t number);

/// Gives a uint64 for each element, which is the key derived from its position.
Array random_bits(const Array& key, const Dims& shape);

/// Gives float64 in [0, 1), with as many random bits as `dtype` holds, so that rounding cannot
/// give 1.
Array uniform(const Array& key, const Dims& shape, DataType dtype = DataType::Float64);
/// Gives float64 with a mean of 0 and a deviation of 1.
Array normal(const Array& key, const Dims& shape);

}  // namespace minitvm::nn
