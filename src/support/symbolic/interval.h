#pragma once

#include <algorithm>
#include <cstdint>

#include "support/symbolic/dim.h"

namespace minitvm {

inline int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  const bool infinite = a == INT64_MIN || a == INT64_MAX || b == INT64_MIN || b == INT64_MAX;
  if (a == 0 || b == 0) return 0;
  if (!infinite && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

inline Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({saturating_mul(a.low, b.low), saturating_mul(a.low, b.high),
                   saturating_mul(a.high, b.low), saturating_mul(a.high, b.high)});
  return {low, high};
}

inline Interval operator+(Interval a, Interval b) {
  const auto add = [](int64_t x, int64_t y, int64_t infinity) {
    int64_t sum = 0;
    return x == infinity || y == infinity || __builtin_add_overflow(x, y, &sum) ? infinity : sum;
  };
  return {add(a.low, b.low, INT64_MIN), add(a.high, b.high, INT64_MAX)};
}

}  // namespace minitvm
