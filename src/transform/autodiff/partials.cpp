// Where a function has a kink, the derivative is PyTorch's: abs and relu have 0 there, and a tie in
// a minimum or maximum is shared equally.

#include <array>
#include <numbers>

#include "support/base/error.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace nn;
using enum ScalarOp;

namespace {

/// Returns x where `wins` holds, half of x on a tie, and 0 elsewhere.
Array shared(const Array& x, const Array& wins, const Array& ties) {
  return where(wins, x, where(ties, x * 0.5, 0));
}

Array times_power_partial(const Site& site, size_t i, const Array& x) {
  const Array base = site.operand(0);
  const Array exponent = site.operand(1);
  // At 0 each formula would multiply a zero by an infinity, where the limit is 0.
  const Array one_for_zero = where(equal(base, 0), 1, base);
  if (i == 1) return x * site.result() * log(where(less(exponent, 0), base, one_for_zero));
  return x * exponent * map(Pow, {where(equal(exponent, 0), one_for_zero, base), exponent - 1});
}

/// The operands are scaled first, or their squares would overflow and underflow.
Array times_angle_partial(const Site& site, size_t i, const Array& x) {
  const Array size = maximum(abs(site.operand(0)), abs(site.operand(1)));
  const Array is_origin = equal(size, 0);
  const Array unit = where(is_origin | equal(size, kInfinity), 1, size);
  const Array a = site.operand(0) / unit;
  const Array b = site.operand(1) / unit;
  return x * ((i == 0 ? b : -a) / where(is_origin, 1, a * a + b * b) / unit);
}

}  // namespace

Array times_partial(const Site& site, ScalarOp op, size_t i, const Array& x) {
  const auto a = [&] { return site.operand(0); };
  const auto b = [&] { return site.operand(1); };
  const auto y = [&] { return site.result(); };
  const auto own = [&] { return site.operand(i); };
  const auto other = [&] { return site.operand(1 - i); };
  switch (op) {
    case CheckFloat16: return x;
    case Neg: return -x;
    case Abs: return where(greater(a(), 0), x, where(less(a(), 0), -x, 0));
    case Sqrt: return x / (2 * y());
    case Exp: return x * y();
    case Expm1: return x * exp(a());
    case Log: return x / a();
    case Log1p: return x / (1 + a());
    case Tanh: return x * (1 - y() * y());
    case Erf: return x * (2 * std::numbers::inv_sqrtpi) * exp(-a() * a());
    case Sin: return x * cos(a());
    case Cos: return -x * sin(a());
    case Add: return x;
    case Sub: return i == 0 ? x : -x;
    case Mul: return x * other();
    case Div: return i == 0 ? x / b() : -x * (y() / b());
    case Rem: return i == 0 ? x : -x * round((a() - y()) / b());
    case Pow: return times_power_partial(site, i, x);
    case Atan2: return times_angle_partial(site, i, x);
    case Min: return shared(x, less(own(), other()), equal(a(), b()));
    case Max: return shared(x, greater(own(), other()), equal(a(), b()));
    case Select: return i == 1 ? where(a(), x, 0) : where(a(), 0, x);
    case MulAdd: return i == 2 ? x : x * other();
    default: internal_error("an operation that is constant between its steps is active");
  }
}

Ints fetched_by_partial(ScalarOp op, size_t i) {
  switch (op) {
    case Neg:
    case Add:
    case Sub: return {};
    case Sqrt:
    case Exp:
    case Tanh: return {1};
    case Mul:
    case MulAdd: return i == 2 ? Ints{} : Ints{i == 0 ? 1 : 0};
    case Div: return i == 0 ? Ints{1} : Ints{1, 2};
    case Rem:
    case Pow: return i == 0 ? Ints{0, 1} : Ints{0, 1, 2};
    case Select: return {0};
    default: return sequence(0, arity(op));
  }
}

bool gives_floats(ScalarOp op) {
  constexpr std::array kOthers{Not, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessEqual};
  return !contains(kOthers, op);
}

}  // namespace minitvm::autodiff
