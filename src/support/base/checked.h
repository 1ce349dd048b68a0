#pragma once

#include <cstdint>

#include "support/base/error.h"

namespace minitvm {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows 64 bits: {} + {}", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows 64 bits: {} * {}", a, b);
  return product;
}

/// In these three, the second argument must be positive.
constexpr int64_t floor_div(int64_t a, int64_t divisor) {
  return (a / divisor) - (a % divisor < 0 ? 1 : 0);
}

constexpr int64_t ceil_div(int64_t a, int64_t divisor) { return -floor_div(-a, divisor); }

constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace minitvm
