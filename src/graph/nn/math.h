#pragma once

// These elementwise functions are made of several primitives.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Above this, x*x + 1 rounds to x*x in every float type, and x*x may overflow.
inline constexpr double kHuge = 1e9;

Array is_nan(const Array& x);
/// Gives -1, 0 or 1, and NaN for NaN.
Array sign(const Array& x);
/// Gives the remainder that takes the divisor's sign.
Array floor_mod(const Array& a, const Array& b);

/// These give the maximum and the minimum. At a tie the whole derivative is that of x, as in
/// PyTorch's clamp.
Array clamp_min(const Array& x, const Array& low);
Array clamp_max(const Array& x, const Array& high);

/// The result has the type of the base, and the exponent may have any type.
Array power(const Array& base, const Array& exponent);
/// The commonest exponents become products or a root at once. The optimizer spells out others,
/// after differentiation, because a power has a simpler derivative than its products have.
Array power(const Array& base, double exponent);
/// Gives a power of integers as products. A negative exponent truncates the result.
Array power_of_integers(const Array& base, int64_t exponent);

/// Gives the p-norm of elements whose p-th powers add up to `total`. At 0, its derivative is 0.
Array norm_from(const Array& total, double p = 2);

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
