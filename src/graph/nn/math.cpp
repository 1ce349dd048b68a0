#include "graph/nn/math.h"

#include <cmath>
#include <numbers>

#include "graph/nn/broadcast.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn {
namespace {

Array bound(const ir::Composite& tag, ScalarOp op, const Array& x, const Array& limit) {
  if (!is_float(x.dtype())) return map(op, {x, limit});
  return composite(tag, broadcast({x, limit}),
                   [&](const Arrays& params) { return map(op, {params[0], params[1]}); });
}

Array atan2(const Operand& y, const Operand& x) { return map(ScalarOp::Atan2, {y, x}); }

/// This squares for one bit of the exponent at a time, because floats would lose the low digits.
Array integer_power(const Array& base, const Array& exponent) {
  ir::Builder& builder = base.builder();
  // Most exponents have only so many bits, and then the loop does not run at all.
  constexpr int kBitsAtOnce = 4;
  const auto step = [&](const ir::Values& params) {
    Arrays state = arrays_of(builder, params);
    for (int bit = 0; bit < kBitsAtOnce; ++bit) {
      const Array &result = state[0], &square = state[1], &bits = state[2];
      state = {where(equal(bits & 1, 0), result, result * square), square * square,
               map(ScalarOp::ShiftRight, {bits, 1})};
    }
    return values_of(state);
  };
  const auto has_bits = [&](const ir::Values& state) {
    return values_of({greater(reduce_all(ScalarOp::Max, Array(builder, state[2])), 0)});
  };
  // Only 1 and -1 have a power other than 0 for a negative exponent, and only its parity matters.
  const Array is_negative = less(exponent, 0);
  const Arrays first = broadcast(
      {scalar(builder, 1, base.dtype()), base, where(is_negative, exponent & 1, exponent)});
  const Array result(builder, builder.loop(step(values_of(first)), has_bits, step)[0]);
  return where(is_negative & ~equal(abs(base), 1), 0, result);
}

/// Gives e^x / 2, which is still finite a little after e^x overflows.
Array half_exp(const Array& x) {
  const Array root = exp(x * 0.5);
  return root * 0.5 * root;
}

}  // namespace

Array is_nan(const Array& x) { return ~equal(x, x); }

Array sign(const Array& x) {
  // The floor keeps a zero and NaN as they are, and has no slope.
  return where(greater(x, 0), 1, where(less(x, 0), -1, is_float(x.dtype()) ? floor(x) : x));
}

Array floor_mod(const Array& a, const Array& b) {
  const Array rest = a % b;
  const Array is_negative = less(b, 0);
  Array result = where(~equal(rest, 0) & (less(rest, 0) ^ is_negative), rest + b, rest);
  if (!is_float(a.dtype())) return result;
  // A zero takes the divisor's sign too. Unlike abs, these sums keep their slope there.
  return where(equal(rest, 0), where(is_negative, -(0 - rest), rest + 0), result);
}

Array clamp_min(const Array& x, const Array& low) {
  return bound({"clamp_min"}, ScalarOp::Max, x, low);
}

Array clamp_max(const Array& x, const Array& high) {
  return bound({"clamp_max"}, ScalarOp::Min, x, high);
}

Array power(const Array& base, const Array& exponent) {
  if (!is_float(base.dtype()) && !is_float(exponent.dtype())) return integer_power(base, exponent);
  const DataType dtype = is_float(base.dtype()) ? widened(base.dtype()) : DataType::Float64;
  return cast(map(ScalarOp::Pow, {cast(base, dtype), cast(exponent, dtype)}), base.dtype());
}

Array power(const Array& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3 || exponent == 4) {
    const Array x = widen(base);
    const Array square = x * x;
    return cast(square * (exponent == 3 ? x : square), base.dtype());
  }
  if (is_float(base.dtype()) && exponent == -1) return 1 / base;
  if (is_float(base.dtype()) && exponent == 0.5) {
    // pow and sqrt differ at -0 and at minus infinity.
    return sqrt(where(equal(base, -kInfinity), kInfinity, base) + 0);
  }
  const bool is_whole = is_integer(base.dtype()) && exponent == std::floor(exponent);
  const DataType dtype = is_whole ? DataType::Int64 : DataType::Float64;
  return power(base, scalar(base.builder(), Scalar::from_double(dtype, exponent)));
}

Array power_of_integers(const Array& base, int64_t exponent) {
  if (exponent < 0) return integer_power(base, scalar(base.builder(), exponent));
  if (exponent == 0) return broadcast_to(scalar(base.builder(), 1, base.dtype()), base.shape());
  if (exponent == 1) return base;
  const Array even = power_of_integers(base * base, exponent / 2);
  return exponent % 2 == 0 ? even : even * base;
}

Array norm_from(const Array& total, double p) {
  return where(equal(total, 0), 0, p == 2 ? sqrt(total) : power(total, 1 / p));
}

Array tan(const Array& x) {
  return float_composite({"tan"}, x, [](const Array& x) { return sin(x) / cos(x); });
}

Array asin(const Array& x) {
  return float_composite({"asin"}, x,
                         [](const Array& x) { return atan2(x, sqrt((1 - x) * (1 + x))); });
}

Array acos(const Array& x) {
  return float_composite({"acos"}, x,
                         [](const Array& x) { return atan2(sqrt((1 - x) * (1 + x)), x); });
}

Array atan(const Array& x) { return atan2(x, 1); }

Array sinh(const Array& x) {
  // The difference of two exponentials would cancel near 0.
  return float_composite({"sinh"}, x, [](const Array& x) { return tanh(x) * cosh(x); });
}

Array cosh(const Array& x) {
  return float_composite({"cosh"}, x, [](const Array& x) { return half_exp(x) + half_exp(-x); });
}

Array asinh(const Array& x) {
  return float_composite({"asinh"}, x, [](const Array& x) {
    const Array is_negative = less(x, 0);
    const Array size = where(is_negative, -x, x);
    const Array usual = log1p(size + size * size / (1 + sqrt(size * size + 1)));
    const Array result = where(greater(size, kHuge), log(size) + std::numbers::ln2, usual);
    return where(equal(x, 0), x, where(is_negative, -result, result));
  });
}

Array acosh(const Array& x) {
  return float_composite({"acosh"}, x, [](const Array& x) {
    const Array usual = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1));
    return where(greater(x, kHuge), log(x) + std::numbers::ln2, usual);
  });
}

Array atanh(const Array& x) {
  return float_composite({"atanh"}, x, [](const Array& x) { return (log1p(x) - log1p(-x)) * 0.5; });
}

}  // namespace minitvm::nn
