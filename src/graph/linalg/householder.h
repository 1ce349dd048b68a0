#pragma once

// A Householder reflector is I - transpose(v) v, for a row v whose squared length is 2. A row of
// zeros stands for the identity. The rows of a matrix stand for the product of their reflectors,
// with the first on the left.

#include "graph/linalg/matrix.h"

namespace minitvm::nn::linalg {

struct Reflector {
  Array v;
  /// This is what the reflector leaves at the position that it was made for.
  Array remaining;
};

/// Gives the reflector that clears a row's elements after `position`, and leaves those before it.
/// Its signs are those that LAPACK chooses.
Reflector reflector(const Array& row, const Dim& position);

/// Multiplies x by the product of the reflectors, or by its transpose. If x has too few rows, the
/// rest are zeros.
Array reflected(const Array& reflectors, const Array& x, bool is_transposed = false);

/// Gives orthonormal columns that are each as near to the given one as the earlier ones allow.
Array orthonormalized(const Array& a);

/// A matrix that is left * B * transpose(right), where B has only two diagonals.
struct Condensed {
  /// These two are reflectors.
  Array left;
  Array right;
  /// Row i has B[i, i] and B[i, i + 1]. The last of those is 0.
  Array bands;
};

/// The matrix must be symmetric, and then so is B.
Condensed tridiagonalized(const Array& a);
/// The matrix must have no more columns than rows.
Condensed bidiagonalized(const Array& a);

}  // namespace minitvm::nn::linalg
