#pragma once

#include "backend/ir/expr.h"

namespace minitvm::kernel {

/// An elementary function in plain arithmetic, which vectorizes where a call to libm would not.
/// Zeros, infinities and NaN give what libm gives. docs/onnx.md has the bounds of the errors.
struct Approximation {
  /// This is null if the operation is not such a function.
  Expr value;
  /// If this is given, it tells the rare operands for which a function is called after all.
  Expr is_beyond = nullptr;
};

/// The operands `x` are float32 or float64.
Approximation approximate(ScalarOp op, const Exprs& x);

/// The exponential of a float that is not positive, as in a softmax, which takes fewer operations
/// than that of any number. If the result is to be bfloat16, it is only as exact as that needs, and
/// is 0 where it would be subnormal.
Expr exp_of_nonpositive(const Expr& x, DataType result);

/// Rounds a float32 to an integer of at most 16 bits, with saturation. That takes fewer operations
/// than rounding it and then converting it.
Expr round_to_integer(const Expr& x, DataType dtype);

/// Gives 255 times the exponential of a float32 that is not positive, rounded to a uint8.
Expr exp_in_steps_of_a_byte(const Expr& x);

}  // namespace minitvm::kernel
