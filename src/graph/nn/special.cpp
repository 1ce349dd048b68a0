#include "graph/nn/special.h"

#include <cmath>
#include <numbers>

#include "graph/ir/markers.h"
#include "graph/nn/floats.h"
#include "graph/nn/math.h"

namespace minitvm::nn {
namespace {

using Coefficients = std::vector<double>;

/// The constant term comes first.
Array power_series(const Array& x, const Coefficients& coefficients) {
  Array result = x * coefficients.back() + coefficients[coefficients.size() - 2];
  for (size_t i = coefficients.size() - 2; i-- > 0;) result = result * x + coefficients[i];
  return result;
}

bool is_double(const Array& x) { return x.dtype() == DataType::Float64; }

Array without_slope(const Array& x) {
  return composite({std::string(ir::kStopGradient)}, {x},
                   [](const Arrays& same) { return same[0]; });
}

// ---- The error function's relatives

/// Gives erfc(x) for x of at least 0.5. The polynomials are Chebyshev interpolants of
/// (1 + 2x) exp(x^2) erfc(x), which is nearly level.
Array erfc_tail(const Array& unbounded) {
  const Array x = clip(unbounded, 0.5, 28);
  const Array level = power_series(
      (x - 3) / (x + 3),
      is_double(x)
          ? Coefficients{1.2530080582697296,     -0.1356211061245831,     -0.04756229435343831,
                         0.129645158702975,      -0.11927366341621724,    0.06830802733708952,
                         -0.02377051489350231,   0.0025293919154549347,   0.0018886900107502214,
                         -0.0007798330300503209, -0.0001051570479672325,  0.00012510258150365652,
                         4.9362871261062575e-06, -2.0107934172184984e-05, -6.921618812923379e-07,
                         3.478697042435308e-06,  2.847066125806462e-07,   -6.092096907548504e-07,
                         -6.463549906341068e-08, 8.142904694666356e-08}
          : Coefficients{1.25300794, -0.135618866, -0.0475540675, 0.12959279, -0.11936348,
                         0.0686477705, -0.0234527508, 0.00168078761, 0.00149643203});
  // The exponential would magnify the rounding of x^2, but the square of a short number is exact.
  const Array head = round(x * 64) * (1.0 / 64);
  return level / (1 + 2 * x) * exp((head - x) * (head + x)) * exp(-head * head);
}

/// Gives the y for which erf(y) is x. `rest` is 1 - |x|, which the caller may know more exactly.
Array invert_erf(const Array& x, const Array& rest, int steps) {
  const Array is_central = less(abs(x), 0.5);
  const Array tail = where(equal(rest, 0), 1, rest);
  const Array w = -where(is_central, log1p(-where(is_central, x * x, 0)), log(tail * (2 - tail)));
  // This least-squares fit has three digits. It is smooth, so the steps refine its derivatives too.
  Array y = x * sqrt(power_series(
                         w, {std::numbers::pi / 4, 0.55608, 0.1804215, 0.04002752, 0.003031753}) /
                     power_series(w, {1, 0.1814935, 0.04701058, 0.003037286}));
  const Array side = sign(x);
  for (int step = 0; step < steps; ++step) {
    // Halley's method triples the digits. The slope is divided out in halves, lest it overflow.
    const Array excess = where(is_central, erf(y) - x, side * (tail - erfc(side * y)));
    const Array half = exp(y * y * 0.5);
    const Array newton = excess * half * half * (0.5 / std::numbers::inv_sqrtpi);
    y = y - newton / (1 + y * newton);
  }
  return where(equal(rest, 0), side * kInfinity, y);
}

// ---- The gamma function's relatives

/// From here on, Stirling's series converges to the last digit.
constexpr int kStirlingFrom = 10;

/// Gives the Taylor coefficients of digamma(2 + z): 1 - gamma, and then zeta(k) - 1 with
/// alternating signs. The terms fall by a factor of 4 where |z| is at most 0.5.
Coefficients digamma_series(const Array& z) {
  static const Coefficients all = [] {
    constexpr int kTerms = 1000;
    Coefficients series{1 - std::numbers::egamma};
    for (int k = 2; k <= 32; ++k) {
      // The Euler-Maclaurin formula stands in for the terms from kTerms on.
      double zeta = std::pow(kTerms, -k) * (kTerms / (k - 1.0) + 0.5 + k / (12.0 * kTerms));
      for (int n = kTerms - 1; n >= 2; --n) zeta += std::pow(n, -k);
      series.push_back(k % 2 == 0 ? zeta : -zeta);
    }
    return series;
  }();
  return part(all, 0, is_double(z) ? all.size() : all.size() / 2);
}

/// Gives B(2k) / 2k for the Bernoulli numbers B, from k = 1.
Coefficients stirling_series() {
  return {1.0 / 12,  -1.0 / 120,     1.0 / 252, -1.0 / 240,
          1.0 / 132, -691.0 / 32760, 1.0 / 12,  -3617.0 / 8160};
}

/// The recurrence gamma(x + 1) = x gamma(x) moves x to within 0.5 of 2.
Array lgamma_of_small(const Array& x) {
  const Array whole = round(x);
  const Array z = x - whole;
  Coefficients series = digamma_series(z);
  for (size_t k = 0; k < series.size(); ++k) series[k] /= static_cast<double>(k + 1);
  Array factors =
      where(less(whole, 2), z + 1, 1) * where(less(whole, 1), where(sign_bit(x), -x, x), 1);
  for (int k = 2; k < kStirlingFrom; ++k) factors = factors * where(greater(whole, k), z + k, 1);
  const Array shift = log(factors);
  return z * power_series(z, series) + where(less(whole, 2), -shift, shift);
}

Array lgamma_of_large(const Array& x) {
  Coefficients series = stirling_series();
  for (size_t k = 0; k < series.size(); ++k) series[k] /= static_cast<double>((2 * k) + 1);
  const Array inverse = 1 / x;
  return (x - 0.5) * (log(x) - 1) + (std::log(2 * std::numbers::pi) - 1) / 2 +
         inverse * power_series(inverse * inverse, series);
}

Array digamma_of_small(const Array& x) {
  const Array whole = round(x);
  const Array z = x - whole;
  const auto pole = [](const Array& applies, const Array& at) {
    return where(applies, 1 / where(applies, at, 1), 0);
  };
  Array result = power_series(z, digamma_series(z)) - pole(less(whole, 2), z + 1);
  for (int k = 2; k < kStirlingFrom; ++k) result = result + pole(greater(whole, k), z + k);
  return result - pole(less(whole, 1), x);
}

Array digamma_of_large(const Array& x) {
  const Array inverse = 1 / x;
  const Array square = inverse * inverse;
  return log(x) - inverse * 0.5 - square * power_series(square, stirling_series());
}

using OfOne = Array (*)(const Array&);

/// x is at least -0.5.
Array by_size(const Array& x, OfOne small, OfOne large) {
  const Array is_small = less(x, kStirlingFrom);
  return where(is_small, small(where(is_small, x, 2)), large(where(is_small, kStirlingFrom, x)));
}

/// Gives pi times the distance from the nearest integer, which is exact even for a large x.
Array half_turns(const Array& x) { return (x - round(x)) * std::numbers::pi; }

}  // namespace

Array erfc(const Array& x) {
  return float_composite({"erfc"}, x, [](const Array& x) {
    // The second term of the tail is zero, and has the derivatives of -erf, which are exact.
    const Array rough = erf(x);
    const Array tail = without_slope(erfc_tail(x)) + (without_slope(rough) - rough);
    return where(less(x, 0.5), 1 - rough, tail);
  });
}

Array erfinv(const Array& x) {
  return float_composite({"erfinv"}, x,
                         [](const Array& x) { return invert_erf(x, 1 - abs(x), 2); });
}

Array erfcinv(const Array& x) {
  return float_composite({"erfcinv"}, x, [](const Array& x) {
    // The tail reaches much further than erfinv's, and takes one more step.
    return invert_erf(1 - x, where(less(x, 1), x, 2 - x), 3);
  });
}

Array lgamma(const Array& x) {
  return float_composite({"lgamma"}, x, [](const Array& x) {
    // By reflection, gamma(x) gamma(1 - x) is pi / sin(pi x).
    const Array reflects = less(x, -0.5);
    const Array direct = by_size(where(reflects, 1 - x, x), lgamma_of_small, lgamma_of_large);
    const Array sine = abs(sin(half_turns(where(reflects, x, 0.25))));
    return where(reflects & equal(x, round(x)), kInfinity,
                 where(reflects, std::log(std::numbers::pi) - log(sine) - direct, direct));
  });
}

Array digamma(const Array& x) {
  return float_composite({"digamma"}, x, [](const Array& x) {
    const Array reflects = less(x, -0.5);
    const Array direct = by_size(where(reflects, 1 - x, x), digamma_of_small, digamma_of_large);
    const Array angle = half_turns(where(reflects, x, 0.25));
    // The two sides of a pole have opposite signs, so there is no value at the pole.
    const Array cotangent = where(equal(angle, 0), std::nan(""), cos(angle) / sin(angle));
    return where(reflects, direct - std::numbers::pi * cotangent, direct);
  });
}

Array logit(const Array& x) {
  return float_composite({"logit"}, x, [](const Array& x) {
    // Near 0.5 the odds are near 1, and their logarithm would lose digits.
    const Array is_low = less(x, 0.25);
    const Array high = where(is_low, 0.5, x);
    return where(is_low, log(x) - log1p(-where(is_low, x, 0)), log1p((2 * high - 1) / (1 - high)));
  });
}

Array sinc(const Array& x) {
  return float_composite({"sinc"}, x, [](const Array& x) {
    // Near 0 the quotient's derivatives would cancel, so the Taylor series is used there.
    Coefficients series{1};
    for (int k = 2; k <= 24; k += 2) series.push_back(-series.back() / (k * (k + 1)));
    const Array angle = x * std::numbers::pi;
    const Array is_near = less(abs(angle), 1.5);
    const Array near = where(is_near, angle, 0);
    const Array far = where(is_near, 1, angle);
    return where(is_near, power_series(near * near, series), sin(far) / far);
  });
}

}  // namespace minitvm::nn
