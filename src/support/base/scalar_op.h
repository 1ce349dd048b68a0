#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "support/base/scalar.h"

namespace minitvm {

/// Operations on elements, shared by graphs and kernels. Each is defined for every operand:
/// integers wrap, and narrow floats are computed in float32 and rounded once.
enum class ScalarOp : uint8_t {
  Neg,
  Abs,
  Not,  // logical on bool, bitwise on integers; so are And, Or and Xor
  Floor,
  Ceil,
  Round,  // ties to even
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Tanh,
  Erf,
  Sin,
  Cos,
  Add,
  Sub,
  Mul,
  Div,  // integers truncate, and a zero divisor gives 0
  Rem,  // takes the dividend's sign; for integers a zero divisor gives 0
  Pow,
  Atan2,
  Min,  // NaN in either operand gives NaN; so does Max
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   // a count outside the type's width shifts every bit out
  ShiftRight,  // arithmetic on signed types
  Equal,
  Less,
  LessEqual,
  Select,  // (condition, if true, if false)
  MulAdd,  // a * b + c, rounded once or twice, whichever the target does faster
  /// Gives its operand. In compiled code, one that overflows float16 also ends the run with an
  /// error.
  CheckFloat16,
};

std::string_view name_of(ScalarOp op);
std::optional<ScalarOp> parse_scalar_op(std::string_view name);
size_t arity(ScalarOp op);

/// Throws Error if `op` does not apply to these types.
DataType result_type(ScalarOp op, std::span<const DataType> operands);

/// Returns the identity element of Add, Mul, Min, Max, And and Or, which are the operations that
/// can reduce.
std::optional<Scalar> identity_of(ScalarOp op, DataType dtype);

/// Applies an operation. This defines the result that compiled code is tested against.
Scalar evaluate(ScalarOp op, std::span<const Scalar> operands);

}  // namespace minitvm
