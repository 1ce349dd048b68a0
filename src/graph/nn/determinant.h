#pragma once

// These are functions of the square matrices in the last two axes.

#include "graph/nn/array.h"

namespace minitvm::nn {

Array determinant(const Array& x);
/// Gives the derivative of the determinant by each element, for singular matrices too.
Array cofactors(const Array& x);

}  // namespace minitvm::nn
