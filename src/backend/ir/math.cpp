#include "backend/ir/math.h"

#include <cmath>
#include <numbers>

#include "backend/ir/exponentials.h"
#include "backend/ir/trigonometry.h"

namespace minitvm::kernel {
namespace {

/// The remainder is exact as long as the quotient is short enough for its products to be.
Approximation float_remainder(const Formula& dividend, const Formula& divisor) {
  using namespace formula;
  const Formula a = magnitude(dividend).as(DataType::Float64);
  const Formula b = magnitude(divisor).as(DataType::Float64);
  const Formula quotient = Formula::apply(ScalarOp::Floor, {a / b});
  const Formula high = leading(b, 26);
  const Formula rest = a - quotient * high - quotient * (b - high);
  // The division may have rounded up to a whole number.
  const Formula size = choose(is_below(rest, 0), rest + b, rest).as(dividend.dtype());
  const Formula is_usual = is_below(quotient, 0x1p26) & is_below(a + b, 0x1p1020);
  return {times_sign(size, dividend).expr(), Formula::apply(ScalarOp::Not, {is_usual}).expr()};
}

}  // namespace

Expr round_to_integer(const Expr& x, DataType dtype) {
  using namespace formula;
  const double low = Scalar::lowest(dtype).to_double();
  const double high = Scalar::highest(dtype).to_double();
  // For an unsigned type the lower bound takes care of NaN.
  const Formula number = is_signed_integer(dtype) ? choose(equals(x, x), x, 0) : x;
  const Formula above = choose(is_below(low, number), number, low);
  const Formula within = choose(is_below(above, high), above, high);
  // Adding 1.5 * 2^23 rounds to an integer, which is then in the float's lowest bits.
  return (within + 0x1.8p23).bits().as(dtype).expr();
}

Expr exp_in_steps_of_a_byte(const Expr& x) {
  using namespace formula;
  // Below this bound the result rounds to 0. NaN gives 0 too.
  const Formula bounded = choose(is_below(-8, x), x, -8);
  const Rounded n(bounded, std::numbers::log2e, bounded.exponent_bias());
  const Formula r = mul_add(n.number, -std::numbers::ln2, bounded);
  const Formula steps = polynomial(r, {255, 254.99154, 127.50769, 42.80812, 10.58605});
  // Adding 2^23 rounds to an integer, which is then the float's lowest byte.
  return mul_add(steps, power_of_two(n.biased.bits()), 0x1p23).bits().as(DataType::UInt8).expr();
}

Expr exp_of_nonpositive(const Expr& x, DataType result) {
  using namespace formula;
  if (x->dtype != DataType::Float32) return kernel::apply(ScalarOp::Exp, {x});
  // The power of two is made this many times doubled, so that it is normal where the result is not.
  const int lift = result == DataType::BFloat16 ? 0 : 25;
  const int bias = Formula(x).exponent_bias() + lift;
  // At this bound the power's exponent field is 0, so the result is exactly 0 with no underflow.
  const Formula bounded = Formula::apply(ScalarOp::Max, {x, -bias * std::numbers::ln2});
  const Rounded n(bounded, std::numbers::log2e, bias);
  const Formula scale = power_of_two(n.biased.bits());
  if (result == DataType::BFloat16) {
    const Formula r = mul_add(n.number, -std::numbers::ln2, bounded);
    return (polynomial(r, {1, 1.000196, 0.504130, 0.165180}) * scale).as(result).expr();
  }
  const double unlift = std::ldexp(1, -lift);
  return (mul_add(reduced_exponential(bounded, n.number), unlift, unlift) * scale).expr();
}

Approximation approximate(ScalarOp op, const Exprs& x) {
  using namespace formula;
  switch (op) {
    case ScalarOp::Exp: return {exponential(x[0]).expr()};
    case ScalarOp::Expm1: return {exponential_minus_one(x[0]).expr()};
    case ScalarOp::Log: return {logarithm(x[0]).expr()};
    case ScalarOp::Log1p: return {logarithm_of_one_plus(x[0]).expr()};
    case ScalarOp::Pow: return {power(x[0], x[1]).expr()};
    case ScalarOp::Tanh: return {hyperbolic_tangent(x[0]).expr()};
    case ScalarOp::Erf: return {error_function(x[0]).expr()};
    case ScalarOp::Sin: return {sine(x[0]).expr(), is_huge_angle(x[0]).expr()};
    case ScalarOp::Cos: return {cosine(x[0]).expr(), is_huge_angle(x[0]).expr()};
    case ScalarOp::Atan2: return {angle_of(x[0], x[1]).expr()};
    case ScalarOp::Rem: return float_remainder(x[0], x[1]);
    default: return {};
  }
}

}  // namespace minitvm::kernel
