#include "support/base/scalar_op.h"

#include <array>
#include <cmath>

#include "support/base/error.h"

namespace minitvm {
namespace {

using enum ScalarOp;

enum class Domain : uint8_t { Any, Number, Float, Integer, Bits };

struct OpTraits {
  std::string_view name;
  size_t arity;
  Domain domain;
};

OpTraits traits(ScalarOp op) {
  switch (op) {
    case Neg: return {"neg", 1, Domain::Number};
    case Abs: return {"abs", 1, Domain::Number};
    case Not: return {"not", 1, Domain::Bits};
    case Floor: return {"floor", 1, Domain::Float};
    case Ceil: return {"ceil", 1, Domain::Float};
    case Round: return {"round", 1, Domain::Float};
    case Sqrt: return {"sqrt", 1, Domain::Float};
    case Exp: return {"exp", 1, Domain::Float};
    case Expm1: return {"expm1", 1, Domain::Float};
    case Log: return {"log", 1, Domain::Float};
    case Log1p: return {"log1p", 1, Domain::Float};
    case Tanh: return {"tanh", 1, Domain::Float};
    case Erf: return {"erf", 1, Domain::Float};
    case Sin: return {"sin", 1, Domain::Float};
    case Cos: return {"cos", 1, Domain::Float};
    case Add: return {"add", 2, Domain::Number};
    case Sub: return {"sub", 2, Domain::Number};
    case Mul: return {"mul", 2, Domain::Number};
    case Div: return {"div", 2, Domain::Number};
    case Rem: return {"rem", 2, Domain::Number};
    case Pow: return {"pow", 2, Domain::Float};
    case Atan2: return {"atan2", 2, Domain::Float};
    case Min: return {"min", 2, Domain::Any};
    case Max: return {"max", 2, Domain::Any};
    case And: return {"and", 2, Domain::Bits};
    case Or: return {"or", 2, Domain::Bits};
    case Xor: return {"xor", 2, Domain::Bits};
    case ShiftLeft: return {"shift_left", 2, Domain::Integer};
    case ShiftRight: return {"shift_right", 2, Domain::Integer};
    case Equal: return {"equal", 2, Domain::Any};
    case Less: return {"less", 2, Domain::Any};
    case LessEqual: return {"less_equal", 2, Domain::Any};
    case Select: return {"select", 3, Domain::Any};
    case MulAdd: return {"mul_add", 3, Domain::Number};
    case CheckFloat16: return {"check_float16", 1, Domain::Float};
  }
  internal_error("unknown scalar op");
}

bool accepts(Domain domain, DataType dtype) {
  switch (domain) {
    case Domain::Any: return true;
    case Domain::Number: return dtype != DataType::Bool;
    case Domain::Float: return is_float(dtype);
    case Domain::Integer: return is_integer(dtype);
    case Domain::Bits: return !is_float(dtype);
  }
  return false;
}

bool is_comparison(ScalarOp op) { return op == Equal || op == Less || op == LessEqual; }

double evaluate_float(ScalarOp op, double a, double b, double c) {
  switch (op) {
    case Neg: return -a;
    case Abs: return std::fabs(a);
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Exp: return std::exp(a);
    case Expm1: return std::expm1(a);
    case Log: return std::log(a);
    case Log1p: return std::log1p(a);
    case Tanh: return std::tanh(a);
    case Erf: return std::erf(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Rem: return std::fmod(a, b);
    case Pow: return std::pow(a, b);
    case Atan2: return std::atan2(a, b);
    case Min: return b < a || std::isnan(b) ? b : a;
    case Max: return b > a || std::isnan(b) ? b : a;
    case Equal: return a == b ? 1 : 0;
    case Less: return a < b ? 1 : 0;
    case LessEqual: return a <= b ? 1 : 0;
    case MulAdd: return std::fma(a, b, c);
    case CheckFloat16: return a;
    default: internal_error("not an operation on floats");
  }
}

/// T is int64_t or uint64_t; the caller wraps the result to the operands' width.
template <class T>
uint64_t evaluate_integer(ScalarOp op, T a, T b, T c) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  // The lowest integer divided by -1 is the one division that overflows.
  const bool by_minus_one = std::cmp_equal(b, -1);
  switch (op) {
    case Neg: return -x;
    case Abs: return std::cmp_less(a, 0) ? -x : x;
    case Not: return ~x;
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case Div: return b == 0 || by_minus_one ? x * y : a / b;
    case Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case And: return x & y;
    case Or: return x | y;
    case Xor: return x ^ y;
    case ShiftLeft: return y < 64 ? x << y : 0;
    case ShiftRight: return y < 64 ? a >> y : a >> 63 >> 1;
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case MulAdd: return (x * y) + static_cast<uint64_t>(c);
    default: internal_error("not an operation on integers");
  }
}

}  // namespace

std::string_view name_of(ScalarOp op) { return traits(op).name; }
size_t arity(ScalarOp op) { return traits(op).arity; }

std::optional<ScalarOp> parse_scalar_op(std::string_view name) {
  for (int code = 0; code <= static_cast<int>(CheckFloat16); ++code) {
    if (name_of(static_cast<ScalarOp>(code)) == name) return static_cast<ScalarOp>(code);
  }
  return std::nullopt;
}

DataType result_type(ScalarOp op, std::span<const DataType> operands) {
  if (operands.size() != arity(op)) {
    fail("{} takes {} operands, not {}", name_of(op), arity(op), operands.size());
  }
  if (op == Select) {
    if (operands[0] != DataType::Bool) {
      fail("the condition of select is {}, not bool", name_of(operands[0]));
    }
    operands = operands.subspan(1);
  }
  const DataType dtype = operands[0];
  for (const DataType other : operands) {
    if (other != dtype) fail("{} mixes {} and {}", name_of(op), name_of(dtype), name_of(other));
  }
  if (!accepts(traits(op).domain, dtype)) {
    fail("{} does not apply to {}", name_of(op), name_of(dtype));
  }
  return is_comparison(op) ? DataType::Bool : dtype;
}

std::optional<Scalar> identity_of(ScalarOp op, DataType dtype) {
  if (!accepts(traits(op).domain, dtype)) return std::nullopt;
  if (op == Add || op == Or) return Scalar::from_int(dtype, 0);
  if (op == Mul) return Scalar::from_int(dtype, 1);
  if (op == And) return Scalar::from_int(dtype, -1);
  if (op == Min) return Scalar::highest(dtype);
  if (op == Max) return Scalar::lowest(dtype);
  return std::nullopt;
}

Scalar evaluate(ScalarOp op, std::span<const Scalar> operands) {
  if (op == Select) return operands[operands[0].bits() != 0 ? 1 : 2];
  const Scalar a = operands[0];
  const Scalar b = operands[std::min<size_t>(1, operands.size() - 1)];
  const Scalar c = operands.back();
  const DataType result = is_comparison(op) ? DataType::Bool : a.dtype();
  if (is_float(a.dtype())) {
    const double exact = evaluate_float(op, a.to_double(), b.to_double(), c.to_double());
    return Scalar::from_double(widened(result), exact).cast(result);
  }
  const uint64_t bits = is_signed_integer(a.dtype())
                            ? evaluate_integer(op, a.to_int(), b.to_int(), c.to_int())
                            : evaluate_integer(op, a.bits(), b.bits(), c.bits());
  return Scalar::from_bits(result, result == DataType::Bool ? bits & 1 : bits);
}

}  // namespace minitvm
