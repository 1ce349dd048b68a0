#pragma once

// The iterations behind `eigh` and `svd`. Here the values are a column.

#include "graph/linalg/linalg.h"

namespace minitvm::nn::linalg {

/// These two are for a matrix with a tiny number of columns, and no fewer rows.
Eigh jacobi_eigh(const Array& a);
Svd jacobi_svd(const Array& a);

/// The symmetric matrix has the column `diagonal` on its diagonal, and `beside` next to that. The
/// last element of `beside` is 0.
Eigh tridiagonal_eigh(const Array& diagonal, const Array& beside);

}  // namespace minitvm::nn::linalg
