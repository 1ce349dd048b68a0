// The coefficients are minimax fits of the relative error.

#include "backend/ir/exponentials.h"

#include <cmath>
#include <numbers>

namespace minitvm::kernel::formula {
namespace {

/// ln 2 in two parts, the first short enough that its product with an exponent is exact.
double ln2_high(const Formula& x) { return x.is_single() ? 355.0 / 512 : 0x1.62e42ffp-1; }
double ln2_low(const Formula& x) {
  return x.is_single() ? std::numbers::ln2 - ln2_high(x) : -0x1.718432a1b0e26p-35;
}

Formula number_like(const Formula& x, double value) {
  return literal(Scalar::from_double(x.dtype(), value));
}

// ---- exp(x) is 2^n * exp(r), where n is whole and r lies within half of ln 2 from zero.

/// Gives (exp(r) - 1 - r) / r^2.
Formula exponential_tail(const Formula& r, const Formula& square) {
  if (!r.is_single()) {
    return polynomial(r, {0.5, 0.16666666666666677, 0.041666666666666685, 0.008333333333321428,
                          0.001388888888887293, 0.0001984126988663133, 2.4801587350484196e-05,
                          2.7557243702466118e-06, 2.755725034248388e-07, 2.510921437456952e-08,
                          2.0922315702422267e-09});
  }
  const Formula high = mul_add(square, 0.00138146023, polynomial(r, {0.041668389, 0.00836871564}));
  return mul_add(square, high, polynomial(r, {0.49999994, 0.166665211}));
}

/// An argument of exp, clamped to where the result is neither zero nor infinite.
struct Exponent {
  explicit Exponent(const Formula& argument)
      : least(argument.is_single() ? -104 : -746),
        x(clamped(argument, least, argument.is_single() ? 89 : 710)),
        n(x, std::numbers::log2e, 2 * x.exponent_bias()) {}

  /// In two halves, 2^n reaches the subnormals and infinity. Results that vanish are not rounded to
  /// zero, as underflow is slow on some processors.
  std::pair<Formula, Formula> powers() const {
    const Formula half = n.biased.bits() >> 1;
    return {power_of_two(half), choose(equals(x, least), 0, power_of_two(n.biased.bits() - half))};
  }

  double least;
  Formula x;
  Rounded n;
};

// ---- x is 2^e * (1 + f), with 1 + f between the square roots of 1/2 and 2. Then log(1 + f) is
// 2 atanh(s), where s is f / (f + 2).

struct Mantissa {
  Formula e;
  Formula f;
};

Mantissa mantissa_of(const Formula& x) {
  const int bits = x.fraction_bits();
  const Formula is_subnormal = is_below(x, std::ldexp(1, 1 - x.exponent_bias()));
  const Formula normal = choose(is_subnormal, x * std::ldexp(1, bits), x).bits();
  const Formula shift = (normal - number_like(x, std::sqrt(0.5)).bits()) >> bits;
  return {shift.as(DataType::Int32).as(x.dtype()) - choose(is_subnormal, number_like(x, bits), 0),
          (normal - (shift << bits)).as_float() - 1};
}

/// Gives the series of 2 atanh(s) from its third term on, divided by s^5.
Formula atanh_tail(const Formula& square) {
  return polynomial(
      square, {0.4000000000000229, 0.2857142857008379, 0.22222222522744783, 0.1818178411848618,
               0.15386768897045364, 0.13256545389777333, 0.13198886776435975});
}

/// Gives the logarithm of x, which is `ordinary` if x is positive and finite.
Formula with_special_logarithms(const Formula& x, const Formula& ordinary) {
  const Formula not_positive = choose(equals(x, 0), number_like(x, -kInfinity), std::nan(""));
  return choose(is_below(0, x), choose(equals(x, kInfinity), x, ordinary), not_positive);
}

// ---- A power of float64 needs a logarithm with ten further bits, as the sum of two numbers.

struct Pair {
  Formula high;
  Formula low;
};

/// Gives the rounded sum, and what the rounding dropped. `large` is 0, or at least as large.
Pair exact_sum(const Formula& large, const Formula& small) {
  const Formula sum = large + small;
  return {sum, (large - sum) + small};
}

/// The high part has 26 bits.
Pair long_logarithm(const Formula& x) {
  const auto [e, f] = mantissa_of(x);
  const Formula reciprocal = 1 / (f + 2);
  // s is h + l, where h is so short that its cube is exact.
  const Formula h = leading(f * reciprocal, 17);
  const Formula f_high = leading(f, 26);
  const Formula l = (f - 2 * h - h * f_high - h * (f - f_high)) * reciprocal;
  const Formula s = h + l;
  const Formula square = s * s;
  // The second term is two thirds of s^3.
  const Formula cube = h * h * h;
  const Formula second = leading(cube * (2.0 / 3), 50);
  const Formula rest_of_second =
      mul_add(l, mul_add(3 * h, s, l * l), cube - 1.5 * second) * (2.0 / 3);

  const Pair first_sum = exact_sum(e * ln2_high(x), 2 * h);
  const Pair sum = exact_sum(first_sum.high, second);
  const Formula small = mul_add(e, ln2_low(x), first_sum.low + sum.low + rest_of_second);
  const Formula low = mul_add(square * square * s, atanh_tail(square), mul_add(2, l, small));
  const Formula high = leading(sum.high + low, 26);
  return {with_special_logarithms(x, high), (sum.high - high) + low};
}

/// Only its last sum loses much, so a result that float64 can hold comes out exactly.
Formula long_exponential(const Pair& z) {
  const Exponent exponent(z.high);
  const Formula& n = exponent.n.number;
  const Pair r = exact_sum(mul_add(n, -ln2_high(n), exponent.x), mul_add(n, -ln2_low(n), z.low));
  const Formula square = r.high * r.high;
  const Pair sum = exact_sum(1, r.high);
  const Formula small = mul_add(r.low, sum.high, sum.low);
  const auto [first, second] = exponent.powers();
  return (sum.high + mul_add(square, exponential_tail(r.high, square), small)) * first * second;
}

Formula power_of_magnitude(const Formula& x, const Formula& y) {
  constexpr DataType kWide = DataType::Float64;
  if (x.is_single()) return exponential(y.as(kWide) * logarithm(x.as(kWide))).as(x.dtype());
  const Pair log = long_logarithm(x);
  const Formula y_high = leading(y, 26);
  const Formula rough = y * log.high;
  const Formula is_in_range = is_below(magnitude(rough), 750);
  return long_exponential({choose(is_in_range, y_high * log.high, rough),
                           choose(is_in_range, mul_add(y - y_high, log.high, y * log.low), 0)});
}

/// An odd function x P(x^2) / Q(x^2) that is exactly 1 from `limit` on.
Formula saturating(const Formula& x, double limit, Coefficients p, Coefficients q) {
  const Formula square = x * x;
  const Formula ratio = x * (polynomial(square, p) / polynomial(square, q));
  // Past the limit x itself is clamped, to 1 or -1.
  return clamped(choose(is_below(square, limit * limit), ratio, x), -1, 1);
}

}  // namespace

Formula reduced_exponential(const Formula& x, const Formula& n) {
  const Formula r = mul_add(n, -ln2_low(x), mul_add(n, -ln2_high(x), x));
  const Formula square = r * r;
  return mul_add(square, exponential_tail(r, square), r);
}

Formula exponential(const Formula& x) {
  const Exponent exponent(x);
  const auto [first, second] = exponent.powers();
  return mul_add(reduced_exponential(exponent.x, exponent.n.number), first, first) * second;
}

Formula exponential_minus_one(const Formula& x) {
  // Below -40 the result is -1. Half of 2^n is finite wherever the result is.
  const Formula bounded = clamped(x, -40, x.is_single() ? 89 : 710);
  const Rounded n(bounded, std::numbers::log2e, x.exponent_bias() - 1);
  const Formula half = power_of_two(n.biased.bits());
  const Formula result = 2 * mul_add(half, reduced_exponential(bounded, n.number), half - 0.5);
  return choose(is_below(magnitude(x), 0x1p-60), x, result);
}

Formula logarithm(const Formula& x) {
  const auto [e, f] = mantissa_of(x);
  // log(1 + f) = 2s + s * tail, and 2s = f - s * f.
  const Formula s = f / (f + 2);
  const Formula square = s * s;
  const Formula tail =
      square * (x.is_single() ? polynomial(square, {0.666667819, 0.399769872, 0.298878938})
                              : mul_add(square, atanh_tail(square), 2.0 / 3));
  const Formula small = f + mul_add(s, tail - f, e * ln2_low(x));
  return with_special_logarithms(x, mul_add(e, ln2_high(x), small));
}

Formula logarithm_of_one_plus(const Formula& x) {
  const Formula sum = 1 + x;
  // This makes up for the rounding of the sum. It is NaN where the logarithm is infinite.
  const Formula correction = (x - (sum - 1)) / sum;
  const Formula result = logarithm(sum) + choose(equals(correction, correction), correction, 0);
  return choose(equals(x, 0), x, result);
}

Formula power(const Formula& x, const Formula& y) {
  const auto is_whole = [](const Formula& z) {
    return equals(Formula::apply(ScalarOp::Floor, {z}), z);
  };
  const Formula size = choose(equals(magnitude(x), 1), 1, power_of_magnitude(magnitude(x), y));
  const Formula of_whole = choose(is_whole(y * 0.5), size, times_sign(size, x));
  const Formula has_no_root = is_below(x, 0) & is_below(-kInfinity, x);
  return choose(equals(y, 0), 1,
                choose(is_whole(y), of_whole, choose(has_no_root, std::nan(""), size)));
}

Formula hyperbolic_tangent(const Formula& x) {
  if (x.is_single()) {
    return saturating(x, 9.02, {1, 0.133797109, 0.00349402544, 2.0583333e-05, 1.33188705e-08},
                      {1, 0.467130244, 0.0258710384, 0.000328307797, 7.76193588e-07});
  }
  const Formula above_one = exponential_minus_one(2 * clamped(magnitude(x), 0, 20));
  return times_sign(above_one / (above_one + 2), x);
}

Formula error_function(const Formula& x) {
  if (x.is_single()) {
    return saturating(
        x, 3.92,
        {1.12837911, 0.190406263, 0.0527486838, 0.00376560539, 0.000284881971, 2.05008155e-06},
        {1, 0.502075911, 0.114109017, 0.0149691924, 0.00116253179, 3.80916172e-05});
  }
  const Formula size = clamped(magnitude(x), 0, 6);
  const Formula series =
      polynomial(size * size,
                 {0.1283791670955126, -0.3761263890318388, 0.11283791670959031, -0.0268661706456739,
                  0.00522397762961684, -0.0008548327218987038, 0.00012055338827281662,
                  -1.4925763191744548e-05, 1.6463474765771256e-06, -1.6374662055074317e-07,
                  1.4813051494925528e-08, -1.193093399929144e-09, 6.851135671297689e-11});
  const Formula log_of_complement =
      polynomial(size - 1, {-1.8496055099332482,    -2.638967514234792,     -0.8431072563584742,
                            -0.04156109804629899,   0.010033825427604972,   -0.0019779029500397475,
                            0.00023732428152787888, 2.627201774433709e-05,  -2.714546795482637e-05,
                            9.585578829451108e-06,  -2.030034746288918e-06, 1.1430619096279734e-07,
                            1.1830982671395029e-07, -6.342880900176289e-08, 1.9587003776920384e-08,
                            -4.27396656566206e-09,  6.707134083681396e-10,  -7.241957076818268e-11,
                            4.8191081310268006e-12, -1.4866481479600973e-13});
  return times_sign(
      choose(is_below(size, 1), mul_add(size, series, size), 1 - exponential(log_of_complement)),
      x);
}

}  // namespace minitvm::kernel::formula
