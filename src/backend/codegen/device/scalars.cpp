#include "backend/codegen/device/scalars.h"

#include <cmath>

#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

using enum ScalarOp;
using fmt::format;

int64_t width_of(DataType dtype) { return size_of(dtype) * 8; }

/// Some devices have float64 only in software, so each operation on it is a call.
std::string apply_float64(ScalarOp op, const Texts& x) {
  return format("f64_{}({})", name_of(op), join(x));
}

std::string compare(ScalarOp op, DataType dtype, const Texts& x) {
  if (dtype == DataType::Float64) return apply_float64(op, x);
  return format("{} {} {}", x[0], op == Equal ? "==" : op == Less ? "<" : "<=", x[1]);
}

bool is_comparison(ScalarOp op) { return op == Equal || op == Less || op == LessEqual; }

std::string apply_float(ScalarOp op, const Texts& x) {
  const auto infix = [&](const char* sign) { return format("{} {} {}", x[0], sign, x[1]); };
  const auto call = [&](std::string_view name) { return format("{}({})", name, join(x)); };
  switch (op) {
    case Neg: return "-" + x[0];
    case Abs: return call("fabs");
    case Round: return call("rint");
    case Add: return infix("+");
    case Sub: return infix("-");
    case Mul: return infix("*");
    case Div: return infix("/");
    case Rem: return call("fmod");
    case MulAdd: return call("fma");
    case Min:
    case Max:
      return format("{1} {2} {0} || {1} != {1} ? {1} : {0}", x[0], x[1], op == Min ? '<' : '>');
    default: return call(name_of(op));
  }
}

/// Sums and products are unsigned, since C lets nothing else wrap.
std::string apply_integer(ScalarOp op, DataType dtype, const Texts& x) {
  const char* word = size_of(dtype) == 8 ? "(u64)" : "(u32)";
  const Texts u = map_each(x, [&](const std::string& operand) { return word + operand; });
  const auto infix = [&](const char* sign) { return format("{} {} {}", u[0], sign, u[1]); };
  const bool is_signed = is_signed_integer(dtype);
  const auto shift = [&](const std::string& inside, const std::string& beyond) {
    return format("{} < {} ? {} : {}", u[1], width_of(dtype), inside, beyond);
  };
  // Dividing by 0, or the least value by -1, may trap.
  const auto traps = [&] {
    return format(fmt::runtime(is_signed ? "{0} == 0 || {0} == -1" : "{0} == 0"), x[1]);
  };
  switch (op) {
    case Neg: return "0 - " + u[0];
    case Abs: return is_signed ? format("{0} < 0 ? 0 - {1} : {1}", x[0], u[0]) : x[0];
    case Not: return "~" + u[0];
    case Add: return infix("+");
    case Sub: return infix("-");
    case Mul: return infix("*");
    case MulAdd: return infix("*") + " + " + u[2];
    case Div: return format("{} ? {} : {}({} / {})", traps(), infix("*"), word, x[0], x[1]);
    case Rem: return format("{} ? 0 : {} % {}", traps(), x[0], x[1]);
    case Min: return format("{1} < {0} ? {1} : {0}", x[0], x[1]);
    case Max: return format("{1} > {0} ? {1} : {0}", x[0], x[1]);
    case And: return infix("&");
    case Or: return infix("|");
    case Xor: return infix("^");
    case ShiftLeft: return shift(infix("<<"), "0");
    case ShiftRight:
      return shift(format("{} >> {}", x[0], u[1]),
                   is_signed ? format("{} >> {}", x[0], width_of(dtype) - 1) : "0");
    default: internal_error("not an operation on integers");
  }
}

/// Converts as C does, for a value that is known to fit the type.
std::string plain_cast(const std::string& value, DataType from, DataType to) {
  const auto widest = [](DataType dtype) {
    return is_float(dtype) ? "f32" : dtype == DataType::UInt64 ? "u64" : "i64";
  };
  if (to == DataType::Float64) return format("f64_from_{}({})", widest(from), value);
  if (from == DataType::Float64) return format("({})f64_to_{}({})", c_type(to), widest(to), value);
  return format("({}){}", c_type(to), value);
}

std::string saturated(const std::string& x, DataType from, DataType to) {
  const Scalar low = Scalar::lowest(to);
  const Scalar high = Scalar::highest(to);
  const auto bound = [&](Scalar end) {
    return c_literal(Scalar::from_double(from, end.to_double()));
  };
  return format("(!({}) ? ({})0 : {} ? {} : {} ? {} : {})", compare(Equal, from, {x, x}),
                c_type(to), compare(LessEqual, from, {x, bound(low)}), c_literal(low),
                compare(LessEqual, from, {bound(high), x}), c_literal(high),
                plain_cast(x, from, to));
}

std::string narrowed(std::string value, DataType from, DataType to) {
  if (is_integer(from) && size_of(from) == 8) value = format("odd_{}({})", c_type(from), value);
  const bool fits_single = from == DataType::Float32 || size_of(from) < 4;
  return format("to_{}({})", narrow_name(to),
                fits_single ? c_convert(value, from, DataType::Float32)
                            : format("odd_f32({})", c_convert(value, from, DataType::Float64)));
}

}  // namespace

std::string c_memory_type(DataType dtype) {
  const bool is_wide_float = is_float(dtype) && !is_narrow_float(dtype);
  return format("{}{}",
                is_wide_float              ? 'f'
                : is_signed_integer(dtype) ? 'i'
                                           : 'u',
                width_of(dtype));
}

std::string c_type(DataType dtype) {
  return dtype == DataType::Bool ? "bool" : c_memory_type(dtype);
}

std::string narrow_name(DataType dtype) { return dtype == DataType::Float16 ? "f16" : "bf16"; }

std::string c_literal(Scalar value) {
  const DataType dtype = value.dtype();
  if (!is_float(dtype) || is_narrow_float(dtype)) {
    return format("(({}){:#x}UL)", c_type(dtype), value.bits());
  }
  if (dtype == DataType::Float64 || !std::isfinite(value.to_double())) {
    return format("{}_of_bits((u{}){:#x}UL)", c_type(dtype), width_of(dtype), value.bits());
  }
  return format("({:a}f)", value.to_double());
}

std::string c_convert(const std::string& value, DataType from, DataType to) {
  if (from == to) return value;
  if (is_narrow_float(from)) {
    return c_convert(format("from_{}({})", narrow_name(from), value), DataType::Float32, to);
  }
  if (is_narrow_float(to)) return narrowed(value, from, to);
  if (to == DataType::Bool) {
    return format("!({})", compare(Equal, from, {value, c_literal(Scalar::from_int(from, 0))}));
  }
  if (is_float(from) && !is_float(to)) return saturated(value, from, to);
  return plain_cast(value, from, to);
}

std::string c_reinterpret(const Texts& values, DataType from, DataType to) {
  const auto is_native = [](DataType dtype) { return is_float(dtype) && !is_narrow_float(dtype); };
  const Texts parts = map_each(sequence(0, values.size()), [&](int64_t i) {
    if (is_native(from)) return format("bits_of_{}({})", c_type(from), values[i]);
    return format("(u{})(u{}){} << {}", width_of(to), width_of(from), values[i],
                  i * width_of(from));
  });
  return format(fmt::runtime(is_native(to) ? "{}_of_bits({})" : "({})({})"), c_type(to),
                join(parts, " | "));
}

std::string c_apply(ScalarOp op, DataType dtype, const Texts& x) {
  if (op == Select) return format("{} ? {} : {}", x[0], x[1], x[2]);
  const DataType wide = widened(dtype);
  const Texts operands = map_each(x, [&](const auto& one) { return c_convert(one, dtype, wide); });
  if (is_comparison(op)) return compare(op, wide, operands);
  if (dtype == DataType::Float64) return apply_float64(op, x);
  if (is_float(dtype)) return c_convert(apply_float(op, operands), wide, dtype);
  const std::string result = apply_integer(op, dtype, x);
  return dtype == DataType::Bool ? format("({}) & 1", result)
                                 : format("({})({})", c_type(dtype), result);
}

}  // namespace minitvm::codegen
