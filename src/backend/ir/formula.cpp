#include "backend/ir/formula.h"

#include <array>
#include <cmath>

namespace minitvm::kernel {

Formula Formula::apply(ScalarOp op, std::initializer_list<Formula> operands) {
  // The last formula gives the type, since the first may be a condition.
  DataType dtype = DataType::Float32;
  for (const Formula& x : operands) dtype = x.expr_ ? x.dtype() : dtype;
  return kernel::apply(op, map_each(operands, [&](const Formula& x) {
                         return x.expr_ ? x.expr_ : literal(Scalar::from_double(dtype, x.number_));
                       }));
}

Formula Formula::bits() const {
  return reinterpret(expr_, is_single() ? DataType::Int32 : DataType::Int64);
}

Formula Formula::as_float() const {
  return reinterpret(expr_, dtype() == DataType::Int32 ? DataType::Float32 : DataType::Float64);
}

Formula operator+(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Add, {a, b});
}
Formula operator-(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Sub, {a, b});
}
Formula operator*(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Mul, {a, b});
}
Formula operator/(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Div, {a, b});
}
Formula operator&(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::And, {a, b});
}
Formula operator|(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Or, {a, b});
}
Formula operator^(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Xor, {a, b});
}
Formula operator<<(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::ShiftLeft, {a, b});
}
Formula operator>>(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::ShiftRight, {a, b});
}

namespace formula {
namespace {

/// A core waits for each step of Horner's rule in turn, so a long polynomial is split into its even
/// and its odd terms, which it can work on together.
Formula horner(const Formula& x, const std::vector<double>& coefficients) {
  constexpr size_t kLongestChain = 7;
  if (coefficients.size() > kLongestChain) {
    std::array<std::vector<double>, 2> halves;
    for (size_t i = 1; i < coefficients.size(); ++i) halves[(i - 1) % 2].push_back(coefficients[i]);
    const Formula square = x * x;
    return mul_add(mul_add(horner(square, halves[1]), x, horner(square, halves[0])), x,
                   coefficients[0]);
  }
  Formula sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = mul_add(sum, x, coefficients[i]);
  return sum;
}

double shifter_for(const Formula& x, int bias) { return std::ldexp(1.5, x.fraction_bits()) + bias; }

}  // namespace

Formula equals(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Equal, {a, b});
}
Formula is_below(const Formula& a, const Formula& b) {
  return Formula::apply(ScalarOp::Less, {a, b});
}

Formula choose(const Formula& condition, const Formula& if_true, const Formula& if_false) {
  return Formula::apply(ScalarOp::Select, {condition, if_true, if_false});
}

Formula magnitude(const Formula& x) { return Formula::apply(ScalarOp::Abs, {x}); }

Formula clamped(const Formula& x, double low, double high) {
  return Formula::apply(ScalarOp::Max, {Formula::apply(ScalarOp::Min, {x, high}), low});
}

Formula mul_add(const Formula& a, const Formula& b, const Formula& c) {
  return Formula::apply(ScalarOp::MulAdd, {a, b, c});
}

Formula times_sign(const Formula& x, const Formula& sign) {
  const double sign_bit = x.is_single() ? -0x1p31 : -0x1p63;
  return (x.bits() ^ (sign.bits() & sign_bit)).as_float();
}

Formula leading(const Formula& x, int bits) {
  return (x.bits() & -std::ldexp(1, 53 - bits)).as_float();
}

Formula polynomial(const Formula& x, Coefficients coefficients) { return horner(x, coefficients); }

Rounded::Rounded(const Formula& x, double factor, int bias)
    : biased(mul_add(x, factor, shifter_for(x, bias))), number(biased - shifter_for(x, bias)) {}

Formula power_of_two(const Formula& field) {
  return (field << field.as_float().fraction_bits()).as_float();
}

}  // namespace formula
}  // namespace minitvm::kernel
