// The coefficients are minimax fits of the relative error.

#include "backend/ir/trigonometry.h"

#include <numbers>

namespace minitvm::kernel::formula {
namespace {

/// An angle is some quarter turns, and a rest of at most an eighth of a turn either way.
struct ReducedAngle {
  /// The lowest bits of this integer count the quarter turns.
  Formula quarters;
  Formula rest;
};

/// Most of the angle cancels, so pi / 2 is taken in parts whose multiples are exact.
ReducedAngle reduced_angle(const Formula& x) {
  const Formula wide = x.as(DataType::Float64);
  const Rounded quarters(wide, 2 * std::numbers::inv_pi);
  const Formula& n = quarters.number;
  if (x.is_single()) {
    const Formula rest = mul_add(n, -0x1.10b4611a62633p-30, mul_add(n, -0x1.921fb54p+0, wide));
    return {quarters.biased.bits().as(DataType::Int32), rest.as(x.dtype())};
  }
  const Formula first = mul_add(n, -0x1.921fb544p+0, x);
  const Formula part = n * 0x1.0b4611a6p-34;
  const Formula second = first - part;
  const Formula dropped = (first - second) - part;
  return {quarters.biased.bits(),
          mul_add(n, -0x1.3198a2ep-69, second) + mul_add(n, -0x1.b839a252049c1p-104, dropped)};
}

Formula sine_of(const ReducedAngle& angle) {
  const Formula& r = angle.rest;
  const Formula square = r * r;
  const Formula odd = r.is_single()
                          ? polynomial(square, {-0.166666552, 0.00833219104, -0.000195185727})
                          : polynomial(square, {-0.16666666666666632, 0.00833333333332246,
                                                -0.00019841269829818913, 2.7557313689620537e-06,
                                                -2.505075703761319e-08, 1.589670027825904e-10});
  const Formula even =
      r.is_single() ? polynomial(square, {1, -0.5, 0.0416666456, -0.00138873118, 2.44327421e-05})
                    : polynomial(square, {1, -0.5, 0.0416666666666666, -0.0013888888888874459,
                                          2.480158728965269e-05, -2.755731439305515e-07,
                                          2.087572788031525e-09, -1.1359846628816378e-11});
  const Formula half_turns = angle.quarters << (r.is_single() ? 30 : 62);
  return times_sign(choose(equals(angle.quarters & 1, 0), mul_add(r * square, odd, r), even),
                    half_turns.as_float());
}

/// The argument lies between 0 and 1.
Formula arctangent(const Formula& t) {
  const Formula square = t * t;
  const Formula tail =
      t.is_single()
          ? polynomial(square, {-0.333331645, 0.199940816, -0.142137691, 0.106772438, -0.0757702142,
                                0.0435121208, -0.0165560097, 0.00296836207})
          : polynomial(square,
                       {-0.3333333333333309,     0.19999999999954854,    -0.1428571428277552,
                        0.11111111012963576,     -0.09090907108122927,   0.07692281064755752,
                        -0.0666641404721298,     0.058805871087861436,   -0.05253782022088713,
                        0.04723215376969814,     -0.042215173958173396,  0.036689509333567606,
                        -0.029979283510983817,   0.022077510356255593,   -0.013987856968681314,
                        0.007258350023976293,    -0.0029167822881459686, 0.0008425862420370338,
                        -0.00015460352223504003, 1.3469990862194311e-05});
  return mul_add(t * square, tail, t);
}

}  // namespace

Formula sine(const Formula& x) { return choose(equals(x, 0), x, sine_of(reduced_angle(x))); }

Formula cosine(const Formula& x) {
  const auto [quarters, rest] = reduced_angle(x);
  return sine_of({quarters + 1, rest});
}

Formula is_huge_angle(const Formula& x) {
  return is_below(x.is_single() ? 0x1p24 : 0x1p20, magnitude(x));
}

Formula angle_of(const Formula& y, const Formula& x) {
  const Formula is_steep = is_below(magnitude(x), magnitude(y));
  const Formula small = magnitude(choose(is_steep, x, y));
  const Formula large = magnitude(choose(is_steep, y, x));
  // Two zeros count as flat, and two infinities as the diagonal.
  const Formula ratio =
      choose(equals(small, large), choose(equals(large, 0), large, 1), small / large);
  const Formula flat = arctangent(ratio);
  const Formula acute = choose(is_steep, std::numbers::pi / 2 - flat, flat);
  return times_sign(choose(is_below(x.bits(), 0), std::numbers::pi - acute, acute), y);
}

}  // namespace minitvm::kernel::formula
