#include "backend/codegen/device/soft_float64.h"

namespace minitvm::codegen {
namespace {

// A finite number is digits_of(x) * 2^exponent_of(x), with the leading digit in bit 52. An
// operation that has to cut digits off sets the lowest bit that it keeps, so that `pack` rounds
// correctly.
constexpr std::string_view kSoftFloat64 = R"(typedef u64 f64;
VECTORS(f64, ulong)
#define bits_of_f64(x) (x)
#define f64_of_bits(x) (x)
#define SOFT static __attribute__((noinline))
#define F64_SIGN 0x8000000000000000UL
#define F64_INFINITY 0x7ff0000000000000UL
#define F64_NAN 0x7ff8000000000000UL
#define F64_UNIT 0x0010000000000000UL
#define F64_HALF 0x3fe0000000000000UL
#define F64_ONE 0x3ff0000000000000UL
#define F64_TWO 0x4000000000000000UL
#define F64_LN2_HIGH 0x3fe62e42fee00000UL
#define F64_LN2_LOW 0x3dea39ef35793c76UL
#define F64_HALF_PI 0x3ff921fb54442d18UL
#define F64_HALF_PI_LOW 0x3c91a62633145c07UL

FUNCTION f64 f64_neg(f64 x) { return x ^ F64_SIGN; }
FUNCTION f64 f64_abs(f64 x) { return x & ~F64_SIGN; }
FUNCTION u64 sign_of(f64 x) { return x & F64_SIGN; }
FUNCTION bool is_nan(f64 x) { return f64_abs(x) > F64_INFINITY; }
FUNCTION bool is_finite(f64 x) { return f64_abs(x) < F64_INFINITY; }
FUNCTION i32 shift_of(f64 x) { return max((i32)clz(f64_abs(x)) - 11, 0); }
FUNCTION i32 exponent_of(f64 x) { return max((i32)(f64_abs(x) >> 52), 1) - 1075 - shift_of(x); }
FUNCTION u64 digits_of(f64 x) {
  return f64_abs(x) == 0 ? 0 : ((x << shift_of(x)) & (F64_UNIT - 1)) | F64_UNIT;
}

SOFT u64 pack(u64 digits, i32 exponent, i32 fraction_bits, i32 least_exponent, u64 infinity) {
  if (digits == 0) return 0;
  exponent -= (i32)clz(digits);
  digits <<= clz(digits);
  const i32 last = max(exponent + 63 - fraction_bits, least_exponent);
  const i32 cut = last - exponent;
  if (cut > 64) return 0;
  if (last - least_exponent >= (i32)(infinity >> fraction_bits)) return infinity;
  const u64 kept = digits >> 1 >> (cut - 1);
  const u64 rest = digits << (64 - cut);
  const u64 up = rest > F64_SIGN || (rest == F64_SIGN && (kept & 1)) ? 1 : 0;
  return min(((u64)(last - least_exponent) << fraction_bits) + kept + up, infinity);
}
FUNCTION f64 pack_f64(u64 digits, i32 exponent) {
  return pack(digits, exponent, 52, -1074, F64_INFINITY);
}

FUNCTION f64 f64_from_u64(u64 x) { return pack_f64(x, 0); }
FUNCTION f64 f64_from_i64(i64 x) { return sign_of((u64)x) | f64_from_u64(abs(x)); }
SOFT f64 f64_from_f32(f32 x) {
  const u32 bits = bits_of_f32(x), field = (bits >> 23) & 255, fraction = bits & 0x7fffff;
  const u64 sign = (u64)(bits >> 31) << 63;
  if (field == 255) return sign | (fraction ? F64_NAN : F64_INFINITY);
  return sign | pack_f64(field ? fraction | 0x800000 : fraction, max((i32)field, 1) - 150);
}
SOFT u64 f64_to_u64(f64 x) {
  const i32 exponent = exponent_of(x);
  return exponent >= 0 ? digits_of(x) << exponent : digits_of(x) >> min(-exponent, 63);
}
FUNCTION i64 f64_to_i64(f64 x) { return (i64)(sign_of(x) ? 0 - f64_to_u64(x) : f64_to_u64(x)); }
SOFT f32 f64_to_f32(f64 x) {
  const u64 size = is_nan(x) ? 0x7fc00000 : pack(digits_of(x), exponent_of(x), 23, -149, 0x7f800000);
  return f32_of_bits((u32)((sign_of(x) >> 32) | size));
}

FUNCTION i64 rank_of(f64 x) { return sign_of(x) ? -(i64)f64_abs(x) : (i64)x; }
FUNCTION bool are_ordered(f64 a, f64 b) { return !is_nan(a) && !is_nan(b); }
FUNCTION bool f64_equal(f64 a, f64 b) { return are_ordered(a, b) && rank_of(a) == rank_of(b); }
FUNCTION bool f64_less(f64 a, f64 b) { return are_ordered(a, b) && rank_of(a) < rank_of(b); }
FUNCTION bool f64_less_equal(f64 a, f64 b) { return are_ordered(a, b) && rank_of(a) <= rank_of(b); }

SOFT f64 f64_add(f64 x, f64 y) {
  const f64 a = f64_abs(x) < f64_abs(y) ? y : x, b = a ^ x ^ y;
  if (!is_finite(a)) return b == f64_neg(a) ? F64_NAN : a;
  const i32 gap = min(exponent_of(a) - exponent_of(b), 63);
  const u64 large = digits_of(a) << 10, whole = digits_of(b) << 10;
  const u64 small = (whole >> gap) | (whole >> gap << gap != whole ? 1 : 0);
  const u64 sum = sign_of(a ^ b) ? large - small : large + small;
  return sum == 0 ? sign_of(a & b) : sign_of(a) | pack_f64(sum, exponent_of(a) - 10);
}
FUNCTION f64 f64_sub(f64 a, f64 b) { return f64_add(a, f64_neg(b)); }
SOFT f64 f64_mul(f64 a, f64 b) {
  if (!are_ordered(a, b)) return F64_NAN;
  if (!is_finite(a) || !is_finite(b)) {
    return f64_abs(a) == 0 || f64_abs(b) == 0 ? F64_NAN : sign_of(a ^ b) | F64_INFINITY;
  }
  const u64 x = digits_of(a) << 11, y = digits_of(b) << 11;
  const u64 product = mul_hi(x, y) | (x * y != 0 ? 1 : 0);
  return sign_of(a ^ b) | pack_f64(product, exponent_of(a) + exponent_of(b) + 42);
}
FUNCTION f64 f64_mul_add(f64 a, f64 b, f64 c) { return f64_add(f64_mul(a, b), c); }
SOFT f64 f64_div(f64 a, f64 b) {
  if (!are_ordered(a, b) || ((f64_abs(a) | f64_abs(b)) == 0)) return F64_NAN;
  if (!is_finite(b)) return is_finite(a) ? sign_of(a ^ b) : F64_NAN;
  if (!is_finite(a) || f64_abs(b) == 0) return sign_of(a ^ b) | F64_INFINITY;
  u64 rest = digits_of(a), quotient = 0;
  for (i32 i = 0; i < 6; ++i) {
    quotient = (quotient << 10) + ((rest << 10) / digits_of(b));
    rest = (rest << 10) % digits_of(b);
  }
  quotient |= rest != 0 ? 1 : 0;
  return sign_of(a ^ b) | pack_f64(quotient, exponent_of(a) - exponent_of(b) - 60);
}
SOFT f64 f64_rem(f64 a, f64 b) {
  if (!is_finite(a) || is_nan(b) || f64_abs(b) == 0) return F64_NAN;
  if (f64_abs(a) < f64_abs(b)) return a;
  u64 rest = digits_of(a) % digits_of(b);
  for (i32 gap = exponent_of(a) - exponent_of(b); gap > 0; gap -= 10) {
    rest = (rest << min(gap, 10)) % digits_of(b);
  }
  return sign_of(a) | pack_f64(rest, exponent_of(b));
}
SOFT f64 f64_sqrt(f64 x) {
  if (f64_abs(x) == 0 || x == F64_INFINITY) return x;
  if (x > F64_INFINITY) return F64_NAN;
  const i32 odd = exponent_of(x) & 1;
  u64 pairs = digits_of(x) << (10 + odd), root = 0, rest = 0;
  for (i32 i = 0; i < 57; ++i, pairs <<= 2) {
    const u64 step = (root << 2) | 1;
    rest = (rest << 2) | (pairs >> 62);
    root = (root << 1) | (rest >= step ? 1 : 0);
    rest -= root & 1 ? step : 0;
  }
  return pack_f64(root | (rest != 0 ? 1 : 0), (exponent_of(x) - odd) / 2 - 30);
}

SOFT f64 f64_round(f64 x) {
  const f64 whole = f64_from_u64(F64_UNIT);
  return f64_abs(x) >= whole ? x : sign_of(x) | f64_sub(f64_add(f64_abs(x), whole), whole);
}
SOFT f64 f64_floor(f64 x) {
  const f64 near = f64_round(x);
  return f64_less(x, near) ? f64_sub(near, F64_ONE) : near;
}
FUNCTION f64 f64_ceil(f64 x) { return f64_neg(f64_floor(f64_neg(x))); }

FUNCTION f64 divided(f64 x, i32 n) { return f64_div(x, f64_from_i64(n)); }
SOFT f64 expm1_series(f64 x) {
  f64 sum = F64_ONE;
  for (i32 n = 16; n > 1; --n) sum = f64_mul_add(sum, divided(x, n), F64_ONE);
  return f64_mul(x, sum);
}
SOFT f64 f64_exp(f64 x) {
  if (f64_abs(x) > f64_from_u64(1000)) return is_nan(x) ? x : sign_of(x) ? 0 : F64_INFINITY;
  const f64 k = f64_round(f64_div(x, F64_LN2_HIGH));
  const f64 rest = f64_sub(f64_sub(x, f64_mul(k, F64_LN2_HIGH)), f64_mul(k, F64_LN2_LOW));
  const f64 y = f64_add(expm1_series(rest), F64_ONE);
  return pack_f64(digits_of(y), exponent_of(y) + (i32)f64_to_i64(k));
}
SOFT f64 f64_expm1(f64 x) {
  return f64_abs(x) < F64_HALF ? expm1_series(x) : f64_sub(f64_exp(x), F64_ONE);
}
SOFT f64 f64_tanh(f64 x) {
  const f64 grown = f64_expm1(f64_mul(f64_abs(x), F64_TWO));
  return sign_of(x) | (grown == F64_INFINITY ? F64_ONE : f64_div(grown, f64_add(grown, F64_TWO)));
}
SOFT f64 f64_erf(f64 x) {
  if (f64_abs(x) > f64_from_u64(6)) return is_nan(x) ? x : sign_of(x) | F64_ONE;
  const f64 square = f64_mul(x, x), two_over_root_pi = 0x3ff20dd750429b6dUL;
  f64 term = f64_abs(x), sum = 0;
  for (i32 n = 3; f64_add(sum, term) != sum; n += 2) {
    sum = f64_add(sum, term);
    term = f64_mul(term, divided(f64_add(square, square), n));
  }
  return sign_of(x) | min(f64_mul(f64_mul(sum, f64_exp(f64_neg(square))), two_over_root_pi), F64_ONE);
}

// This is atanh(x) if `square` is x * x, and atan(x) if it is the negative of that.
SOFT f64 odd_series(f64 x, f64 square) {
  f64 sum = 0;
  for (i32 n = 25; n > 0; n -= 2) sum = f64_mul_add(sum, square, divided(F64_ONE, n));
  return f64_mul(x, sum);
}
SOFT f64 f64_log(f64 x) {
  if (f64_abs(x) == 0) return f64_neg(F64_INFINITY);
  if (x >= F64_INFINITY) return x == F64_INFINITY ? x : F64_NAN;
  const i32 above_root_two = digits_of(x) > 0x16a09e667f3bcdUL ? 1 : 0;
  const f64 near_one = pack_f64(digits_of(x), -52 - above_root_two);
  const f64 k = f64_from_i64(exponent_of(x) + 52 + above_root_two);
  const f64 s = f64_div(f64_sub(near_one, F64_ONE), f64_add(near_one, F64_ONE));
  const f64 rest = f64_mul(odd_series(s, f64_mul(s, s)), F64_TWO);
  return f64_mul_add(k, F64_LN2_HIGH, f64_mul_add(k, F64_LN2_LOW, rest));
}
SOFT f64 f64_log1p(f64 x) {
  const f64 sum = f64_add(x, F64_ONE);
  if (sum == F64_ONE || sum == F64_INFINITY) return x;
  return f64_mul(f64_log(sum), f64_div(x, f64_sub(sum, F64_ONE)));
}
SOFT f64 f64_atan2(f64 y, f64 x) {
  if (!are_ordered(x, y)) return F64_NAN;
  const f64 low = min(f64_abs(x), f64_abs(y)), high = max(f64_abs(x), f64_abs(y));
  f64 slope = low == 0 ? 0 : low == high ? F64_ONE : f64_div(low, high);
  const i32 halvings = slope > 0x3fc0000000000000UL ? 2 : 0;
  for (i32 i = 0; i < halvings; ++i) {
    slope = f64_div(slope, f64_add(f64_sqrt(f64_mul_add(slope, slope, F64_ONE)), F64_ONE));
  }
  f64 angle = f64_mul(odd_series(slope, f64_neg(f64_mul(slope, slope))), f64_from_u64(1 << halvings));
  if (f64_abs(y) > f64_abs(x)) angle = f64_sub(F64_HALF_PI, angle);
  return sign_of(y) | (sign_of(x) ? f64_sub(F64_HALF_PI + F64_UNIT, angle) : angle);
}

// Small powers are products, so that a whole result is exact and survives a cast to an integer.
SOFT f64 positive_power(f64 x, f64 y) {
  if (x == F64_ONE) return x;
  if (f64_abs(y) > f64_from_u64(64)) return f64_exp(f64_mul(y, f64_log(x)));
  const f64 part = f64_rem(f64_abs(y), F64_ONE);
  f64 power = part == 0 ? F64_ONE : part == F64_HALF ? f64_sqrt(x) : f64_exp(f64_mul(part, f64_log(x)));
  for (u64 n = f64_to_u64(y); n > 0; --n) power = f64_mul(power, x);
  return sign_of(y) ? f64_div(F64_ONE, power) : power;
}
SOFT f64 f64_pow(f64 x, f64 y) {
  if (x == F64_ONE || f64_abs(y) == 0) return F64_ONE;
  const bool is_negative = f64_less(x, 0) && is_finite(x);
  if (!are_ordered(x, y) || (is_negative && f64_round(y) != y)) return F64_NAN;
  const bool is_odd = f64_rem(f64_abs(y), F64_TWO) == F64_ONE;
  return (is_odd ? sign_of(x) : 0) | positive_power(f64_abs(x), y);
}

// The remainder by the rounded pi is exact, and what the rounding added is then taken off again.
SOFT f64 shifted_sine(f64 x, i32 quarter_turns) {
  if (!is_finite(x)) return F64_NAN;
  while (f64_abs(x) > F64_ONE) {
    const f64 turn = f64_rem(x, F64_HALF_PI + 2 * F64_UNIT);
    const f64 quarters = f64_round(f64_div(turn, F64_HALF_PI));
    const f64 rest = f64_sub(turn, f64_mul(quarters, F64_HALF_PI));
    x = f64_sub(rest, f64_mul(f64_div(f64_sub(x, rest), F64_HALF_PI), F64_HALF_PI_LOW));
    quarter_turns += (i32)f64_to_i64(quarters);
  }
  const bool is_cosine = quarter_turns & 1;
  const f64 square = f64_neg(f64_mul(x, x));
  f64 sum = F64_ONE;
  for (i32 n = is_cosine ? 20 : 21; n > 1; n -= 2) {
    sum = f64_mul_add(sum, divided(square, n * (n - 1)), F64_ONE);
  }
  return (quarter_turns & 2 ? F64_SIGN : 0) ^ (is_cosine ? sum : f64_mul(x, sum));
}
FUNCTION f64 f64_sin(f64 x) { return shifted_sine(x, 0); }
FUNCTION f64 f64_cos(f64 x) { return shifted_sine(x, 1); }
)";

}  // namespace

std::string_view soft_float64() { return kSoftFloat64; }

}  // namespace minitvm::codegen
