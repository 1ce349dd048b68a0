#pragma once

// Random numbers, with JAX's names. A key is a uint64 scalar, and any number will do as one. Each
// element of a result is a hash of the key and the element's position, so a key always gives the
// same numbers, on any number of threads. Use a key once, and get more from `split` or `fold_in`.
//
// A distribution's parameters broadcast to the result's shape. Where that shape is optional, it is
// by default the parameters' common shape. Derivatives flow to the parameters of the continuous
// distributions.

#include <minitvm/value.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace minitvm::random {

using Shape = std::vector<Extent>;

// ---- Keys

/// Returns keys that are unrelated to `key` and to each other.
Value split(const Value& key, const Shape& shape = {2});
/// Returns an unrelated key for each integer in `data`.
Value fold_in(const Value& key, const Operand& data);

// ---- Continuous distributions

/// The numbers lie in [low, high).
Value uniform(const Value& key, const Shape& shape, DataType dtype, const Operand& low = 0,
              const Operand& high = 1);

/// These have a location of 0 and a scale of 1.
Value normal(const Value& key, const Shape& shape, DataType dtype);
Value exponential(const Value& key, const Shape& shape, DataType dtype);
Value gumbel(const Value& key, const Shape& shape, DataType dtype);
Value laplace(const Value& key, const Shape& shape, DataType dtype);
Value logistic(const Value& key, const Shape& shape, DataType dtype);
Value cauchy(const Value& key, const Shape& shape, DataType dtype);

/// The standard normal distribution between two bounds, which may be infinite or far in a tail.
Value truncated_normal(const Value& key, const Operand& lower, const Operand& upper,
                       const std::optional<Shape>& shape, DataType dtype);

// ---- Discrete distributions

/// Returns random bits of an unsigned type.
Value bits(const Value& key, const Shape& shape, DataType dtype);
/// Returns integers in [low, high), or `low` if there are none. Bounds beyond the type's range are
/// clamped to it. The probability of each integer is within 2^-64 of uniform, relatively.
Value randint(const Value& key, const Shape& shape, const Operand& low, const Operand& high,
              DataType dtype = DataType::Int64);
/// Returns bools that are true with the probability `p`.
Value bernoulli(const Value& key, const Operand& p, const std::optional<Shape>& shape = {});
/// Returns int64 positions along `axis`, with the probabilities softmax(logits). The other axes of
/// `logits` broadcast to the end of `shape`. Without `replace`, the draws along the axes before
/// those all differ.
Value categorical(const Value& key, const Value& logits, int64_t axis = -1,
                  const std::optional<Shape>& shape = {}, bool replace = true);

/// Shuffles the slices of x along an axis. If `independent`, each line along it gets its own order.
Value permutation(const Value& key, const Value& x, int64_t axis = 0, bool independent = false);

struct ChoiceOptions {
  /// Whether a slice may be drawn more than once.
  bool replace = true;
  /// A vector of the slices' weights, which need not add up to 1. By default they are equal.
  std::optional<Value> p = {};
  int64_t axis = 0;
};

/// Draws slices of x. In the result, `shape` takes the place of the axis.
Value choice(const Value& key, const Value& x, const Shape& shape,
             const ChoiceOptions& options = {});

}  // namespace minitvm::random
