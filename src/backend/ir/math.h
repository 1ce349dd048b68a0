#pragma once

#include "backend/ir/expr.h"

namespace minitvm::kernel {

/// Exp, Log, Tanh or Erf of a float32 in plain arithmetic, which vectorizes where a call to libm
/// would not; null for any other operation. Exp and Log are within 2 ulp, Tanh and Erf within 6,
/// and zeros, infinities and NaN give what libm gives.
Expr approximate(ScalarOp op, const Expr& x);

}  // namespace minitvm::kernel
