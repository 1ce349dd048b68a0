#pragma once

// Elementwise functions that are made of several primitives.

#include "nn/array.h"

namespace minitvm::nn {

Array is_nan(const Array& x);
/// -1, 0 or 1, and NaN for NaN.
Array sign(const Array& x);
/// The remainder that takes the divisor's sign.
Array floor_mod(const Array& a, const Array& b);

/// In the type of the base; the exponent may have any.
Array power(const Array& base, const Array& exponent);
/// Small whole exponents become products and 0.5 a square root, which are far faster.
Array power(const Array& base, double exponent);

Array tan(const Array& x);
Array asin(const Array& x);
Array acos(const Array& x);
Array atan(const Array& x);
Array sinh(const Array& x);
Array cosh(const Array& x);
Array asinh(const Array& x);
Array acosh(const Array& x);
Array atanh(const Array& x);

}  // namespace minitvm::nn
