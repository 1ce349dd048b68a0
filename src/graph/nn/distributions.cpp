#include "graph/nn/distributions.h"

#include <cmath>
#include <numbers>

#include "graph/nn/indexing.h"
#include "graph/nn/random.h"
#include "graph/nn/reduction.h"
#include "graph/nn/searching.h"

namespace minitvm::nn {
namespace {

// ---- The normal distribution's upper tail, in logarithms so that it never underflows

Array log_density(const Array& x) { return -0.5 * x * x - 0.5 * std::log(2 * std::numbers::pi); }

/// Gives the logarithm of the probability of exceeding x, to about 1e-10.
Array log_survival(const Array& x) {
  // Beyond this, 1 - erf has lost more digits than Laplace's continued fraction lacks.
  constexpr double kTail = 5;
  constexpr int kTerms = 12;
  const Array is_far = greater(x, kTail);
  const Array far = where(is_far, x, kTail);
  Array hazard = far;
  for (int term = kTerms; term > 0; --term) hazard = far + term / hazard;
  const Array near = 0.5 - 0.5 * erf(where(is_far, 0, x) / std::numbers::sqrt2);
  return where(is_far, log_density(far) - log(hazard), log(near));
}

/// Inverts `log_survival`.
Array exceeded_with(const Array& log_probability) {
  const Array is_negative = greater(log_probability, -std::numbers::ln2);
  const Array goal = where(is_negative, log(-expm1(log_probability)), log_probability);
  // Formula 26.2.23 of Abramowitz and Stegun has three digits, which Newton's steps double twice.
  const Array t = sqrt(-2 * goal);
  Array x = t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                    (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
  for (int step = 0; step < 2; ++step) {
    const Array reached = log_survival(x);
    x = x + (reached - goal) * exp(reached - log_density(x));
  }
  return where(is_negative, -x, x);
}

// ---- Integers

/// Gives the upper half of the 128-bit product of two uint64.
Array high_product(const Array& a, const Array& b) {
  const auto high = [](const Array& x) { return map(ScalarOp::ShiftRight, {x, 32}); };
  const auto low = [](const Array& x) { return x & UINT32_MAX; };
  const Array middle = high(a) * low(b) + high(low(a) * low(b));
  return high(a) * high(b) + high(middle) + high(low(a) * high(b) + low(middle));
}

}  // namespace

Array open_uniform(const Array& key, const Dims& shape, DataType dtype) {
  // One bit of the significand is left for the half that keeps the numbers away from 0 and 1.
  const bool is_single = dtype == DataType::Float32;
  const int bits = is_single ? 23 : 52;
  const Array hash = map(ScalarOp::ShiftRight, {random_bits(key, shape), 64 - bits});
  // Every processor converts 32-bit integers in vectors.
  return (cast(is_single ? cast(hash, DataType::Int32) : hash, dtype) + 0.5) *
         std::ldexp(1.0, -bits);
}

Array standard_normal(const Array& key, const Dims& shape, DataType dtype) {
  // This is the Box-Muller transform.
  const Array radius = sqrt(-2 * log(open_uniform(derived_key(key, 0), shape, dtype)));
  return radius * cos(2 * std::numbers::pi * open_uniform(derived_key(key, 1), shape, dtype));
}

Array truncated_normal(const Array& key, const Dims& shape, const Array& lower,
                       const Array& upper) {
  // An infinite bound would make the derivatives NaN.
  constexpr double kFarthest = 1e100;
  // Only the upper tail is accurate, so an interval in the lower one is mirrored.
  const Array is_mirrored = less(upper, 0);
  const Array from = log_survival(maximum(where(is_mirrored, -upper, lower), -kFarthest));
  const Array to = log_survival(minimum(where(is_mirrored, -lower, upper), kFarthest));
  const Array u = open_uniform(key, shape, DataType::Float64);
  const Array x = exceeded_with(from + log1p(where(is_mirrored, 1 - u, u) * expm1(to - from)));
  return clip(where(is_mirrored, -x, x), lower, upper);
}

Array integers_below(const Array& key, const Dims& shape, const Array& count) {
  // This is the whole part of `count` times a fraction of 128 bits. With only 64, some results
  // would be twice as likely as others when `count` is large.
  const Array high = random_bits(derived_key(key, 0), shape);
  const Array below = high_product(random_bits(derived_key(key, 1), shape), count);
  const Array carry = less(high * count + below, below);
  return high_product(high, count) + cast(carry, DataType::UInt64);
}

Array weighted_positions(const Array& key, const Dims& shape, const Array& weights) {
  const Array ends = cumsum(weights, 0);
  const Array last = scalar(key.builder(), weights.extent(0) - 1);
  const Array points = open_uniform(key, shape, DataType::Float64) * gather(ends, {last});
  return minimum(search_sorted(ends, points, true), last);
}

}  // namespace minitvm::nn
