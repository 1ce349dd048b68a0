#pragma once

// Special functions of floats, defined as in SciPy. They have no rules of their own for
// derivatives, so each is written to stay accurate when its formula is differentiated. A branch
// that is not chosen is given a harmless argument, since zero times its infinite slope would be
// NaN.

#include "graph/nn/array.h"

namespace minitvm::nn {

Array erfc(const Array& x);
Array erfinv(const Array& x);
Array erfcinv(const Array& x);

Array lgamma(const Array& x);
Array digamma(const Array& x);

Array logit(const Array& x);
Array sinc(const Array& x);

}  // namespace minitvm::nn
