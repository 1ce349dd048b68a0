#pragma once

// The plain formulas for these functions would overflow, round badly or lose a sign.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// These are exact at the whole powers of their bases.
Array log2(const Array& x);
Array log10(const Array& x);
Array cbrt(const Array& x);
Array hypot(const Array& a, const Array& b);
Array log_add_exp(const Array& a, const Array& b);

/// Whether x is negative or -0. No primitive can see the sign of NaN, so that gives false.
Array sign_bit(const Array& x);
/// Gives the float that comes after x in the direction of `target`.
Array next_after(const Array& x, const Array& target);

}  // namespace minitvm::nn
