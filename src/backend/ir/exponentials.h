#pragma once

// Exponentials, logarithms and what is made of them, for float32 and float64.

#include "backend/ir/formula.h"

namespace minitvm::kernel::formula {

Formula exponential(const Formula& x);
Formula exponential_minus_one(const Formula& x);
Formula logarithm(const Formula& x);
Formula logarithm_of_one_plus(const Formula& x);
Formula power(const Formula& x, const Formula& y);
Formula hyperbolic_tangent(const Formula& x);
Formula error_function(const Formula& x);

/// Gives exp(x - n * ln 2) - 1, where n is the whole number nearest to x / ln 2.
Formula reduced_exponential(const Formula& x, const Formula& n);

}  // namespace minitvm::kernel::formula
