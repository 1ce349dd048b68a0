#pragma once

// These functions take vectors of samples.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Evaluates at x the broken line through the points (xs, ys), which is level beyond its ends.
Array interpolate_linearly(const Array& x, const Array& xs, const Array& ys);

/// Gives `count` elements of the convolution of two vectors, from the element `first` on.
Array convolve(const Array& a, const Array& b, const Dim& first, const Dim& count);

}  // namespace minitvm::nn
