#pragma once

#include "backend/ir/expr.h"

namespace minitvm::kernel {

/// Exp, Log, Tanh or Erf of a float32 in plain arithmetic, which vectorizes where a call to libm
/// would not; null for any other operation. Exp and Log are within 2 ulp, Tanh and Erf within 6,
/// and zeros, infinities and NaN give what libm gives.
Expr approximate(ScalarOp op, const Expr& x);

/// The exponential of a float that is not positive, as in a softmax, which takes fewer operations
/// than that of any number. If the result is to be bfloat16, it is only as exact as that needs, and
/// is 0 where it would be subnormal.
Expr exp_of_nonpositive(const Expr& x, DataType result);

}  // namespace minitvm::kernel
