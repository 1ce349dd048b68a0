// ONNX leaves undefined what ScalarOp defines: division by zero, long shifts, and floats
// that do not fit an integer. Those cases are selected around the operator.

#include <cmath>
#include <numbers>

#include "onnx/export/operations.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

/// Gives a name such as "Sqrt", for an operation that has the same name in ONNX.
std::string capitalized(ScalarOp op) {
  std::string name(name_of(op));
  name[0] += 'A' - 'a';
  return name;
}

Name expm1(Writer& w, const Name& x, DataType dtype) {
  const Name one = w.number(dtype, 1);
  const Name power = w.add("Exp", {x});
  const Name plain = w.add("Sub", {power, one});
  // Near 0 the rounding of the power cancels against that in its logarithm.
  const Name mended = w.add("Mul", {plain, w.add("Div", {x, w.add("Log", {power})})});
  const Name small = w.add("Where", {w.add("Equal", {power, one}), x, mended});
  return w.add("Where", {w.add("Less", {w.add("Abs", {x}), one}), small, plain});
}

Name log1p(Writer& w, const Name& x, DataType dtype) {
  const Name one = w.number(dtype, 1);
  const Name sum = w.add("Add", {x, one});
  const Name mending = w.add("Div", {x, w.add("Sub", {sum, one})});
  const Name is_x =
      w.add("Or", {w.add("Equal", {sum, one}), w.add("Equal", {sum, w.number(dtype, INFINITY)})});
  return w.add("Where", {is_x, x, w.add("Mul", {w.add("Log", {sum}), mending})});
}

/// ONNX Runtime has Erf in float32 alone. This is the trapezoid rule for 2/pi times the integral of
/// exp(-t^2) sin(2xt) / t over t > 0, whose error is below 2^-53 until erf rounds to 1.
Name precise_erf(Writer& w, const Wire& x) {
  constexpr double kStep = 0.25;
  constexpr int64_t kPoints = 25;
  constexpr double kLimit = 6;
  const auto per_point = [&](const auto& f) {
    const auto at = [&](int64_t i) { return f(static_cast<double>(i) * kStep); };
    return w.constant(Tensor::of({kPoints}, map_each(sequence(1, kPoints + 1), at)));
  };
  const Name last_axis = w.integers({std::ssize(x.shape)});
  const Name angles = w.add(
      "Mul", {w.add("Unsqueeze", {x.name, last_axis}), per_point([](double t) { return 2 * t; })});
  const Name terms = w.add(
      "Mul", {w.add("Sin", {angles}), per_point([](double t) { return std::exp(-t * t) / t; })});
  const Name sum =
      w.add("Add", {w.add("ReduceSum", {terms, last_axis}, {{"keepdims", 0}}), x.name});
  const Name saturates = w.add("Less", {w.number(x.dtype, kLimit), w.add("Abs", {x.name})});
  return w.add("Where", {saturates, w.add("Sign", {x.name}),
                         w.add("Mul", {sum, w.number(x.dtype, 2 * kStep / std::numbers::pi)})});
}

/// Gives the arctangent of a ratio from 0 to 1. ONNX Runtime has Atan in float32 alone, so for
/// float64 its result is refined by one step of Newton's method.
Name atan(Writer& w, const Name& ratio, DataType dtype) {
  if (dtype == DataType::Float32) return w.add("Atan", {ratio});
  const Name guess = w.cast(w.add("Atan", {w.cast(ratio, DataType::Float32)}), dtype);
  const Name sine = w.add("Sin", {guess});
  const Name cosine = w.add("Cos", {guess});
  const Name rest = w.add("Div", {w.add("Sub", {w.add("Mul", {ratio, cosine}), sine}),
                                  w.add("Add", {w.add("Mul", {ratio, sine}), cosine})});
  return w.add("Add", {guess, rest});
}

Name atan2(Writer& w, const Name& y, const Name& x, DataType dtype) {
  const auto number = [&](double value) { return w.number(dtype, value); };
  const auto mirrored = [&](const Name& condition, double sum, const Name& angle) {
    return w.add("Where", {condition, w.add("Sub", {number(sum), angle}), angle});
  };
  const auto has_sign = [&](const Name& v) {  // -0 has one
    return w.add("Less", {w.add("Add", {v, w.add("Div", {number(1), v})}), number(0)});
  };
  const Names lengths{w.add("Abs", {x}), w.add("Abs", {y})};
  // Two zeros and two infinities have no quotient.
  const Name ratio = w.add("Where", {w.add("Equal", lengths), w.add("Sign", {lengths[0]}),
                                     w.add("Div", {w.add("Min", lengths), w.add("Max", lengths)})});
  const Name acute = mirrored(w.add("Less", lengths), std::numbers::pi / 2, atan(w, ratio, dtype));
  return mirrored(has_sign(y), 0, mirrored(has_sign(x), std::numbers::pi, acute));
}

Name on_floats(Writer& w, ScalarOp op, const Names& x, const Wire& first) {
  const DataType dtype = carrier(first.dtype);
  switch (op) {
    case Expm1: return expm1(w, x[0], dtype);
    case Log1p: return log1p(w, x[0], dtype);
    case Erf: return dtype == DataType::Float64 ? precise_erf(w, first) : w.add("Erf", x);
    case Atan2: return atan2(w, x[0], x[1], dtype);
    case Rem: return w.add("Mod", x, {{"fmod", 1}});
    default: return w.add(capitalized(op), x);
  }
}

/// Casts uint64 operands back from their carrier, int64, for an operator to which the sign matters.
Names with_true_sign(Writer& w, const Names& x, DataType dtype) {
  if (dtype != DataType::UInt64) return x;
  return map_each(x, [&](const Name& operand) { return w.cast(operand, dtype); });
}

Name signed_operator(Writer& w, const std::string& op, const Names& x, DataType dtype) {
  const Name result = w.add(op, with_true_sign(w, x, dtype));
  return dtype == DataType::UInt64 ? to_carrier(w, result, dtype) : result;
}

Name divide(Writer& w, ScalarOp op, const Names& x, DataType dtype) {
  // Dividing by 0, or the least value by -1, would trap. Both are multiplications instead.
  Name traps = w.add("Equal", {x[1], w.number(dtype, 0)});
  if (is_signed_integer(dtype))
    traps = w.add("Or", {traps, w.add("Equal", {x[1], w.number(dtype, -1)})});
  const Name divisor = w.add("Where", {traps, w.number(dtype, 1), x[1]});
  const Name quotient = signed_operator(w, "Div", {x[0], divisor}, dtype);
  if (op == Rem) return w.add("Sub", {x[0], w.add("Mul", {quotient, divisor})});
  return w.add("Where", {traps, w.add("Mul", x), quotient});
}

/// BitShift takes only unsigned operands, and counts within their width.
Name shift(Writer& w, const std::string& direction, const Names& x, DataType dtype) {
  const Name zero = w.number(dtype, 0);
  const Name width = w.number(dtype, 8 * size_of(dtype));
  const Name fits =
      w.add("And", {w.add("LessOrEqual", {zero, x[1]}), w.add("Less", {x[1], width})});
  const Names operands{x[0], w.add("Where", {fits, x[1], zero})};
  const Name shifted =
      w.add("BitShift", with_true_sign(w, operands, DataType::UInt64), {{"direction", direction}});
  return w.add("Where", {fits, w.cast(shifted, carrier(dtype)), zero});
}

Name on_integers(Writer& w, ScalarOp op, const Names& x, DataType dtype) {
  switch (op) {
    case Abs: return is_signed_integer(dtype) ? w.add("Abs", x) : x[0];
    case Not:
    case And:
    case Or:
    case Xor: return w.add("Bitwise" + capitalized(op), x);
    case Min:
    case Max: return signed_operator(w, capitalized(op), x, dtype);
    case Div:
    case Rem: return divide(w, op, x, dtype);
    case ShiftLeft: return shift(w, "LEFT", x, dtype);
    case ShiftRight: {
      if (!is_signed_integer(dtype)) return shift(w, "RIGHT", x, dtype);
      const Name is_negative = w.add("Less", {x[0], w.number(dtype, 0)});
      const Name sign = w.add("Neg", {w.cast(is_negative, carrier(dtype))});
      const Name shifted = shift(w, "RIGHT", {w.add("BitwiseXor", {x[0], sign}), x[1]}, dtype);
      return w.add("BitwiseXor", {shifted, sign});
    }
    default: return w.add(capitalized(op), x);
  }
}

Name on_bools(Writer& w, ScalarOp op, const Names& x) {
  const auto not_first = [&] { return w.add("Not", {x[0]}); };
  switch (op) {
    case Min: return w.add("And", x);
    case Max: return w.add("Or", x);
    case Less: return w.add("And", {not_first(), x[1]});
    case LessEqual: return w.add("Or", {not_first(), x[1]});
    case Select:
      return w.add("Or", {w.add("And", {x[0], x[1]}), w.add("And", {not_first(), x[2]})});
    default: return w.add(capitalized(op), x);
  }
}

Name saturated(Writer& w, const Wire& x, DataType to) {
  const Scalar least = Scalar::lowest(to);
  const Scalar most = Scalar::highest(to);
  const auto real = [&](Scalar limit) { return w.scalar(limit.cast(carrier(x.dtype))); };
  const Name fits =
      w.add("And", {w.add("Less", {real(least), x.name}), w.add("Less", {x.name, real(most)})});
  Name result = to_carrier(w, w.cast(w.add("Where", {fits, x.name, w.number(x.dtype, 0)}), to), to);
  result = w.add("Where", {w.add("LessOrEqual", {x.name, real(least)}), w.scalar(least), result});
  return w.add("Where", {w.add("LessOrEqual", {real(most), x.name}), w.scalar(most), result});
}

}  // namespace

Name to_carrier(Writer& w, const Name& x, DataType dtype) {
  if (carrier(dtype) == dtype) return x;
  const Name carried = w.cast(x, carrier(dtype));
  w.uncarried[{carried, dtype}] = x;
  return carried;
}

Name from_carrier(Writer& w, const Name& x, DataType dtype) {
  if (carrier(dtype) == dtype) return x;
  const auto found = w.uncarried.find({x, dtype});
  return found != w.uncarried.end() ? found->second : w.cast(x, dtype);
}

Name narrowed(Writer& w, const Name& x, DataType dtype) {
  return size_of(carrier(dtype)) == size_of(dtype) ? x : to_carrier(w, w.cast(x, dtype), dtype);
}

Wire convert(Writer& w, const Wire& x, DataType to) {
  if (x.dtype == to || carrier(x.dtype) == to) return {x.name, to, x.shape};
  if (is_float(x.dtype) && is_integer(to)) return {saturated(w, x, to), to, x.shape};
  return {to_carrier(w, w.cast(with_true_sign(w, {x.name}, x.dtype)[0], to), to), to, x.shape};
}

Name apply(Writer& w, ScalarOp op, const Wires& operands) {
  const Names x = map_each(operands, std::mem_fn(&Wire::name));
  const DataType dtype = operands.back().dtype;
  if (dtype == DataType::Bool) return on_bools(w, op, x);
  switch (op) {
    case CheckFloat16: return x[0];  // ONNX has no operator that ends a run.
    case Select: return w.add("Where", x);
    case Equal: return w.add("Equal", x);
    case Less: return w.add("Less", with_true_sign(w, x, dtype));
    case LessEqual: return w.add("LessOrEqual", with_true_sign(w, x, dtype));
    case MulAdd: return narrowed(w, w.add("Add", {w.add("Mul", {x[0], x[1]}), x[2]}), dtype);
    default:
      return narrowed(
          w, is_float(dtype) ? on_floats(w, op, x, operands[0]) : on_integers(w, op, x, dtype),
          dtype);
  }
}

}  // namespace minitvm::onnx
