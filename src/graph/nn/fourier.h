#pragma once

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives the discrete Fourier transform of each column of a complex matrix. That is [2, length,
/// columns], with the real parts before the imaginary ones. It takes O(n log n) time at every
/// length, even one that is known only at run time.
Array fourier_transform(const Array& z);
/// Undoes `fourier_transform`, and so divides by the length.
Array inverse_fourier_transform(const Array& z);

/// Gives the first length / 2 + 1 rows of the transform of a real matrix, [length, columns].
Array half_spectrum(const Array& x);
/// Undoes `half_spectrum`, but does not divide by the length. It ignores the imaginary parts that a
/// real signal's spectrum cannot have.
Array real_signal(const Array& half, const Dim& length);

}  // namespace minitvm::nn
