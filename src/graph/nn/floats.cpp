#include "graph/nn/floats.h"

#include <cmath>

#include "graph/nn/math.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

/// A float's normal numbers have `digits` bits, and lie in [2^(1 - top), 2^(top + 1)).
struct FloatFormat {
  int digits;
  int top;
};

FloatFormat float_format(DataType dtype) {
  switch (dtype) {
    case DataType::Float16: return {11, 15};
    case DataType::BFloat16: return {8, 127};
    case DataType::Float32: return {24, 127};
    case DataType::Float64: return {53, 1023};
    default: fail("expected floats, not {}", name_of(dtype));
  }
}

/// The nearest whole power is divided out first, so at such a power only the logarithm of 1 is
/// left.
Array logarithm_to_base(double base, const Array& x) {
  const double scale = 1 / std::log(base);
  const double most = std::floor((float_format(x.dtype()).top - 1) / std::log2(base));
  const Array whole = clip(round(log(x) * scale), -most, most);
  return whole + log(x / map(ScalarOp::Pow, {base, whole})) * scale;
}

/// This is the algorithm of Rump, Zimmermann, Boldo and Melquiond (2009). A step of slightly more
/// than half a unit in the last place rounds to the next float.
Array next_float_up(const Array& x) {
  const auto [digits, top] = float_format(x.dtype());
  const double roundoff = std::ldexp(1.0, -digits);
  const double least_normal = std::ldexp(1.0, 1 - top);
  // Near the least normal number the step would underflow, so x is scaled up there.
  const Array scale =
      where(less(abs(x), least_normal / roundoff), 1 / roundoff, scalar(x.builder(), 1, x.dtype()));
  const Array scaled = x * scale;
  const Array normal = (scaled + abs(scaled) * (roundoff * (1 + 2 * roundoff))) / scale;
  const Array subnormal =
      -(-x - 2 * roundoff * least_normal);  // The negations give a zero its sign.
  const double greatest = std::ldexp(2 - 2 * roundoff, top);
  return where(equal(x, -kInfinity), -greatest,
               where(less(abs(x), 2 * least_normal), subnormal, normal));
}

}  // namespace

Array log2(const Array& x) {
  return float_composite({"log2"}, x, [](const Array& x) { return logarithm_to_base(2, x); });
}

Array log10(const Array& x) {
  return float_composite({"log10"}, x, [](const Array& x) { return logarithm_to_base(10, x); });
}

Array cbrt(const Array& x) {
  return float_composite({"cbrt"}, x, [](const Array& x) {
    const Array is_negative = sign_bit(x);
    const Array size = where(is_negative, -x, x);
    const Array rough = map(ScalarOp::Pow, {size, 1.0 / 3});
    // A step of Newton's method makes up for the rounding of the exponent.
    const Array is_usual = greater(size, 0) & less(size, kInfinity);
    const Array guess = where(is_usual, rough, 1);
    const Array root = where(is_usual, guess + (size / (guess * guess) - guess) * (1.0 / 3), rough);
    return where(is_negative, -root, root);
  });
}

Array hypot(const Array& a, const Array& b) {
  return float_composite({"hypot"}, {a, b}, [](const Arrays& sides) {
    // Scaling by a power of two is exact, and keeps the squares in range.
    const int top = float_format(sides[0].dtype()).top;
    const double large = std::ldexp(1.0, top / 3);
    const Array size = maximum(abs(sides[0]), abs(sides[1]));
    const Array one = scalar(size.builder(), 1, size.dtype());
    const Array scale = where(greater(size, large), 1 / (large * large),
                              where(less(size, 1 / large), large * large * 0x1p10, one));
    const Array x = sides[0] * scale;
    const Array y = sides[1] * scale;
    const Array is_infinite = equal(abs(sides[0]), kInfinity) | equal(abs(sides[1]), kInfinity);
    return where(is_infinite, kInfinity, norm_from(x * x + y * y) / scale);
  });
}

Array log_add_exp(const Array& a, const Array& b) {
  return float_composite({"log_add_exp"}, {a, b}, [](const Arrays& terms) {
    // Either order gives the same smooth function, so a choice keeps every derivative at a tie.
    const Array is_first = greater(terms[0], terms[1]);
    const Array high = where(is_first, terms[0], terms[1]);
    const Array low = where(is_first, terms[1], terms[0]);
    const Array gap = where(equal(low, high) & equal(abs(high), kInfinity), 0, low - high);
    return high + log1p(exp(gap));
  });
}

Array sign_bit(const Array& x) { return less(x, 0) | less(1 / x, 0); }

Array next_after(const Array& x, const Array& target) {
  const Array is_down = less(target, x);
  const Array stepped = next_float_up(where(is_down, -x, x));
  return where(equal(x, target) | is_nan(target), target, where(is_down, -stepped, stepped));
}

}  // namespace minitvm::nn
