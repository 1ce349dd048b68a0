#pragma once

#include <stdint.h>

/* An element's position, under a key whose unsigned order is the order wanted. */
typedef struct mt_ranked {
  uint64_t key;
  int64_t position;
} mt_ranked;

/* Both zeros get one key, and NaN the greatest. `sign` is the sign bit of the float's type, and
   `infinity` has the bits of that value. */
static inline uint64_t mt_key_of_float(uint64_t bits, uint64_t sign, uint64_t infinity) {
  const uint64_t magnitude = bits & (sign - 1);
  /* This negates without a branch, which random signs would make the processor mispredict. */
  const uint64_t negative = 0 - (uint64_t)((bits & sign) != 0);
  return magnitude > infinity ? sign + (sign - 1) : sign + ((magnitude ^ negative) - negative);
}

static inline uint64_t mt_key_of_float32(float x) {
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return mt_key_of_float(bits, UINT64_C(1) << 31, UINT64_C(0xff) << 23);
}

/* Sorts by key, and keeps equal keys in their order. `spare` has room for as many items. */
void mt_sort_ranked(mt_ranked* items, mt_ranked* spare, int64_t count);

/* Most floats of a long row are of no interest, so they are tested this many at a time. */
enum { MT_SKIPPED_AT_ONCE = 32 };

/* Whether so many floats, times `sign`, are all at most `bound`. */
static inline int mt_are_all_at_most(const float* x, float sign, float bound) {
  int are_all = 1;
#pragma clang loop vectorize(enable) unroll(disable)
  for (int i = 0; i < MT_SKIPPED_AT_ONCE; ++i) are_all &= sign * x[i] <= bound;
  return are_all;
}
