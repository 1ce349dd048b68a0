#pragma once

// Functions of the square matrices in the last two axes.

#include "graph/nn/array.h"

namespace minitvm::nn {

Array determinant(const Array& x);
/// The derivative of the determinant by each element, at any rank.
Array cofactors(const Array& x);

}  // namespace minitvm::nn
