#pragma once

// A Formula is an expression with operators, so that an approximation reads as it does on paper. A
// plain number takes the type of the formulas beside it.

#include <initializer_list>

#include "backend/ir/expr.h"

namespace minitvm::kernel {

class Formula {
 public:
  Formula(Expr expr) : expr_(std::move(expr)) {}
  Formula(double number) : number_(number) {}

  static Formula apply(ScalarOp op, std::initializer_list<Formula> operands);

  const Expr& expr() const { return expr_; }
  DataType dtype() const { return expr_->dtype; }
  bool is_single() const { return dtype() == DataType::Float32; }
  /// The number of a float's bits that follow its binary point.
  int fraction_bits() const { return is_single() ? 23 : 52; }
  int exponent_bias() const { return is_single() ? 127 : 1023; }

  Formula as(DataType dtype) const { return convert(expr_, dtype); }
  /// These two turn a float into a signed integer of the same bits, and back.
  Formula bits() const;
  Formula as_float() const;

 private:
  Expr expr_;
  double number_ = 0;
};

inline Formula operator-(const Formula& x) { return Formula::apply(ScalarOp::Neg, {x}); }
Formula operator+(const Formula& a, const Formula& b);
Formula operator-(const Formula& a, const Formula& b);
Formula operator*(const Formula& a, const Formula& b);
Formula operator/(const Formula& a, const Formula& b);
Formula operator&(const Formula& a, const Formula& b);
Formula operator|(const Formula& a, const Formula& b);
Formula operator^(const Formula& a, const Formula& b);
Formula operator<<(const Formula& a, const Formula& b);
Formula operator>>(const Formula& a, const Formula& b);

namespace formula {

Formula equals(const Formula& a, const Formula& b);
Formula is_below(const Formula& a, const Formula& b);
Formula choose(const Formula& condition, const Formula& if_true, const Formula& if_false);
Formula magnitude(const Formula& x);
/// NaN stays NaN.
Formula clamped(const Formula& x, double low, double high);
/// Gives a * b + c. Not every target fuses the two, so nothing may rely on a single rounding.
Formula mul_add(const Formula& a, const Formula& b, const Formula& c);
/// Flips the sign of x if that of `sign` is set.
Formula times_sign(const Formula& x, const Formula& sign);

/// Keeps the leading bits of a float64, so that products with it are exact.
Formula leading(const Formula& x, int bits);

/// The constant term comes first.
using Coefficients = std::initializer_list<double>;
Formula polynomial(const Formula& x, Coefficients coefficients);

/// The whole number nearest to x * factor. Adding a large constant rounds it, and leaves the number
/// plus `bias` in the low bits of that sum.
struct Rounded {
  Rounded(const Formula& x, double factor, int bias = 0);

  Formula biased;
  Formula number;
};

/// Makes a power of two from a biased exponent. Bits above the exponent's are shifted out.
Formula power_of_two(const Formula& field);

}  // namespace formula
}  // namespace minitvm::kernel
