// The coefficients are minimax fits of the relative error.

#include "backend/ir/math.h"

#include <cmath>
#include <initializer_list>
#include <numbers>

namespace minitvm::kernel {
namespace {

using enum ScalarOp;
using Coefficients = std::initializer_list<double>;

// ln 2 in two parts, the first short enough that its product with an exponent is exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

constexpr int64_t kBias = 127;

Expr real(double value) { return literal(Scalar::from_double(DataType::Float32, value)); }
Expr integer(int64_t value) { return literal(Scalar::from_int(DataType::Int32, value)); }
Expr bits_of(const Expr& x) { return reinterpret(x, DataType::Int32); }
Expr from_bits(const Expr& bits) { return reinterpret(bits, DataType::Float32); }

template <class... Operands>
Expr op(ScalarOp code, const Operands&... operands) {
  return kernel::apply(code, {operands...});
}

/// The constant term comes first.
Expr polynomial(const Expr& x, Coefficients coefficients) {
  Expr sum;
  for (auto c = std::rbegin(coefficients); c != std::rend(coefficients); ++c) {
    sum = sum ? op(MulAdd, sum, x, real(*c)) : real(*c);
  }
  return sum;
}

/// Makes a power of two from a biased exponent. Bits above the exponent's are shifted out.
Expr power_of_two(const Expr& field) { return from_bits(op(ShiftLeft, field, integer(23))); }

/// exp(x) is 2^n * exp(r), where n is whole and r lies within half of ln 2 from zero.
struct ReducedArgument {
  /// The low bits of this float hold n plus a bias.
  Expr biased;
  Expr n;

  ReducedArgument(const Expr& x, int64_t bias) {
    // Adding 1.5 * 2^23 rounds to an integer.
    const Expr shifter = real(0x1.8p23 + static_cast<double>(bias));
    biased = op(MulAdd, x, real(std::numbers::log2e), shifter);
    n = op(Sub, biased, shifter);
  }
};

/// Gives exp(r) - 1. A core waits for each dependent operation in turn, so their chain is kept
/// short.
Expr above_one(const Expr& x, const Expr& n) {
  const Expr r = op(MulAdd, n, real(-kLn2Low), op(MulAdd, n, real(-kLn2High), x));
  const Expr square = op(Mul, r, r);
  const Expr high =
      op(MulAdd, square, real(0.00138146023), polynomial(r, {0.041668389, 0.00836871564}));
  const Expr tail = op(MulAdd, square, high, polynomial(r, {0.49999994, 0.166665211}));
  return op(MulAdd, square, tail, r);
}

Expr exponential(const Expr& argument) {
  const Expr x = op(Max, op(Min, argument, real(89)), real(-104));
  const auto [biased, n] = ReducedArgument(x, 2 * kBias);
  // In two halves, 2^n reaches the subnormals and infinity. Results that vanish are not rounded to
  // zero, as underflow is slow on some processors.
  const Expr half = op(ShiftRight, bits_of(biased), integer(1));
  const Expr first = power_of_two(half);
  const Expr second =
      op(Select, op(Equal, x, real(-104)), real(0), power_of_two(op(Sub, bits_of(biased), half)));
  return op(Mul, op(MulAdd, above_one(x, n), first, first), second);
}

Expr logarithm(const Expr& x) {
  const Expr subnormal = op(Less, x, real(0x1p-126));
  const Expr normal = op(Select, subnormal, op(Mul, x, real(0x1p23)), x);
  // x = 2^e * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const Expr shift =
      op(ShiftRight, op(Sub, bits_of(normal), bits_of(real(std::sqrt(0.5)))), integer(23));
  const Expr f =
      op(Sub, from_bits(op(Sub, bits_of(normal), op(ShiftLeft, shift, integer(23)))), real(1));
  const Expr e =
      op(Sub, convert(shift, DataType::Float32), op(Select, subnormal, real(23), real(0)));
  // log(1 + f) = 2 atanh(s) = 2s + s * tail, and 2s = f - s * f.
  const Expr s = op(Div, f, op(Add, f, real(2)));
  const Expr square = op(Mul, s, s);
  const Expr tail = op(Mul, square, polynomial(square, {0.666667819, 0.399769872, 0.298878938}));
  const Expr small = op(Add, f, op(MulAdd, s, op(Sub, tail, f), op(Mul, e, real(kLn2Low))));
  const Expr ordinary = op(MulAdd, e, real(kLn2High), small);
  const Expr not_positive = op(Select, op(Equal, x, real(0)), real(-kInfinity), real(std::nan("")));
  return op(Select, op(Less, real(0), x), op(Select, op(Equal, x, real(kInfinity)), x, ordinary),
            not_positive);
}

/// An odd function x P(x^2) / Q(x^2) that is exactly 1 from `limit` on.
Expr saturating(const Expr& x, double limit, Coefficients p, Coefficients q) {
  const Expr square = op(Mul, x, x);
  const Expr ratio = op(Mul, x, op(Div, polynomial(square, p), polynomial(square, q)));
  // Past the limit x itself is clamped, to 1 or -1.
  const Expr value = op(Select, op(Less, square, real(limit * limit)), ratio, x);
  return op(Max, op(Min, value, real(1)), real(-1));
}

}  // namespace

Expr round_to_integer(const Expr& x, DataType dtype) {
  const Expr low = real(Scalar::lowest(dtype).to_double());
  const Expr high = real(Scalar::highest(dtype).to_double());
  // For an unsigned type the lower bound takes care of NaN.
  const Expr number = is_signed_integer(dtype) ? op(Select, op(Equal, x, x), x, real(0)) : x;
  const Expr above = op(Select, op(Less, low, number), number, low);
  const Expr within = op(Select, op(Less, above, high), above, high);
  // Adding 1.5 * 2^23 rounds to an integer, which is then in the float's lowest bits.
  return convert(bits_of(op(Add, within, real(0x1.8p23))), dtype);
}

Expr exp_in_steps_of_a_byte(const Expr& x) {
  // Below this bound the result rounds to 0. NaN gives 0 too.
  const Expr bounded = op(Select, op(Less, real(-8), x), x, real(-8));
  const auto [biased, n] = ReducedArgument(bounded, kBias);
  const Expr r = op(MulAdd, n, real(-std::numbers::ln2), bounded);
  const Expr steps = polynomial(r, {255, 254.99154, 127.50769, 42.80812, 10.58605});
  // Adding 2^23 rounds to an integer, which is then the float's lowest byte.
  return convert(bits_of(op(MulAdd, steps, power_of_two(bits_of(biased)), real(0x1p23))),
                 DataType::UInt8);
}

Expr exp_of_nonpositive(const Expr& x, DataType result) {
  if (x->dtype != DataType::Float32) return op(Exp, x);
  // The power of two is made this many times doubled, so that it is normal where the result is not.
  const int64_t lift = result == DataType::BFloat16 ? 0 : 25;
  // At this bound the power's exponent field is 0, so the result is exactly 0 with no underflow.
  const Expr bounded = op(Max, x, real(-static_cast<double>(kBias + lift) * std::numbers::ln2));
  const auto [biased, n] = ReducedArgument(bounded, kBias + lift);
  const Expr power = power_of_two(bits_of(biased));
  if (result == DataType::BFloat16) {
    const Expr r = op(MulAdd, n, real(-std::numbers::ln2), bounded);
    return convert(op(Mul, polynomial(r, {1, 1.000196, 0.504130, 0.165180}), power), result);
  }
  const Expr unlift = real(std::ldexp(1, -static_cast<int>(lift)));
  return op(Mul, op(MulAdd, above_one(bounded, n), unlift, unlift), power);
}

Expr approximate(ScalarOp op, const Expr& x) {
  if (op == Exp) return exponential(x);
  if (op == Log) return logarithm(x);
  if (op == Tanh) {
    return saturating(x, 9.02, {1, 0.133797109, 0.00349402544, 2.0583333e-05, 1.33188705e-08},
                      {1, 0.467130244, 0.0258710384, 0.000328307797, 7.76193588e-07});
  }
  if (op == Erf) {
    return saturating(
        x, 3.92,
        {1.12837911, 0.190406263, 0.0527486838, 0.00376560539, 0.000284881971, 2.05008155e-06},
        {1, 0.502075911, 0.114109017, 0.0149691924, 0.00116253179, 3.80916172e-05});
  }
  return nullptr;
}

}  // namespace minitvm::kernel
