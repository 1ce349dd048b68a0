#pragma once

#include "graph/nn/array.h"

namespace minitvm::optimize {

using Convolve = std::function<nn::Array(const ir::Conv& op, const nn::Array& filter)>;

/// Computes a convolution of x from its phases, if its input is dilated. `convolve` makes the
/// convolution of each phase, or else the whole one.
nn::Array in_phases(const ir::Conv& op, const nn::Array& x, const nn::Array& filter,
                    const Convolve& convolve);

}  // namespace minitvm::optimize
