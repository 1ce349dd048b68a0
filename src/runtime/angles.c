/* The sine and cosine of angles that are too large for the formulas in kernels. C libraries differ
   in the last bits of these, and a library must give the same bits wherever it runs. */

#include <stdint.h>

typedef unsigned __int128 uint128;

/* The binary digits of 2 / pi, after one word for the places before the point. */
static const uint64_t kTwoOverPi[] = {0,
                                      0xa2f9836e4e441529,
                                      0xfc2757d1f534ddc0,
                                      0xdb6295993c439041,
                                      0xfe5163abdebbc561,
                                      0xb7246e3a424dd2e0,
                                      0x06492eea09d1921c,
                                      0xfe1deb1cb129a73e,
                                      0xe88235f52ebb4484,
                                      0xe99c7026b45f7e41,
                                      0x3991d639835339f4,
                                      0x9c845f8bbdf9283b,
                                      0x1ff897ffde05980f,
                                      0xef2f118b5a0a6d1f,
                                      0x6d367ecf27cb09b7,
                                      0x4f463f669e5fea2d,
                                      0x7527bac7ebe5f17b,
                                      0x3d0739f78a5292ea,
                                      0x6bfb5fb11f8d5d08,
                                      0x56033046fc7b6bab,
                                      0xf0cfbc209af4361d};

static uint64_t digits_from(int place) {
  const uint128 both = ((uint128)kTwoOverPi[place / 64] << 64) | kTwoOverPi[(place / 64) + 1];
  return (uint64_t)(both >> (64 - (place % 64)));
}

/* An angle of quarters * pi / 2 + rest + error, where the rest is within pi / 4 of 0. */
typedef struct reduced {
  unsigned quarters;
  double rest;
  double error;
} reduced;

typedef union double_bits {
  double number;
  uint64_t bits;
} double_bits;

/* This is Payne and Hanek's method. The angle is an integer times a power of two, so the leading
   digits of 2 / pi add only whole turns to their product, and can be left out. */
static reduced reduce(double angle) {
  if (angle < 0.75) return (reduced){0, angle, 0};
  const uint64_t bits = (double_bits){angle}.bits;
  const uint128 integer = (bits & ((1ULL << 52) - 1)) | (1ULL << 52);
  const int first = (int)(bits >> 52) - 1075 + 62;
  const uint128 low = integer * digits_from(first + 128);
  const uint128 high =
      (integer * digits_from(first) << 64) + (integer * digits_from(first + 64)) + (low >> 64);
  /* The top two bits count the quarter turns. Read as signed, the others round that count. */
  const __int128 fraction = (__int128)((high << 2) | ((uint64_t)low >> 62));
  const unsigned quarters = (unsigned)(high >> 126) + (fraction < 0);

  const int64_t mask = (1LL << 43) - 1;
  const double a = (double)(int64_t)(fraction >> 86) * 0x1p-42;
  const double b = (double)((int64_t)(fraction >> 43) & mask) * 0x1p-85;
  const double c = (double)((int64_t)fraction & mask) * 0x1p-128;
  const double sum = a + b;
  /* The product of two numbers of 26 bits is exact. */
  const double leading = (double_bits){.bits = (double_bits){sum}.bits >> 27 << 27}.number;
  const double half_pi = 0x1.921fb5p0;
  const double more = 0x1.110b4611a6263p-26;
  const double exact = leading * half_pi;
  const double trailing = (sum - leading) + (((a - sum) + b) + c);
  const double remainder = (trailing * (half_pi + more)) + (leading * more);
  const double rest = exact + remainder;
  return (reduced){quarters, rest, (exact - rest) + remainder};
}

/* Gives the terms of Taylor's series from the power `first` on, over the term before those. */
static double later_terms(double square, int first) {
  double sum = 0;
  for (int power = first + 16; power >= first; power -= 2) {
    sum = -square * (1 + sum) / (power * (power - 1));
  }
  return sum;
}

static double sine(double angle, unsigned more_quarters) {
  if (!__builtin_isfinite(angle)) return angle * 0;
  const reduced r = reduce(__builtin_fabs(angle));
  const unsigned quarters = r.quarters + more_quarters;
  const double square = r.rest * r.rest;
  const double half = square / 2;
  const double value = quarters % 2 == 0
                           ? r.rest + ((r.rest * later_terms(square, 3)) + (r.error * (1 - half)))
                           : 1 - (half + ((half * later_terms(square, 4)) + (r.rest * r.error)));
  return quarters & 2 ? -value : value;
}

double mt_sin(double x) { return __builtin_signbit(x) ? -sine(x, 0) : sine(x, 0); }
double mt_cos(double x) { return sine(x, 1); }
float mt_sinf(float x) { return (float)mt_sin(x); }
float mt_cosf(float x) { return (float)mt_cos(x); }
