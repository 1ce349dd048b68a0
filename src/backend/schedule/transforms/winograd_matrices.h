#pragma once

// The matrices with which Winograd's method transforms a tile along one axis, and their products
// with a vector of expressions.

#include <functional>
#include <vector>

#include "backend/schedule/transforms/winograd.h"

namespace minitvm::schedule {

using Coefficients = std::vector<double>;
using CoefficientMatrix = std::vector<Coefficients>;

/// Toom and Cook's construction: evaluate at some points and at infinity, then interpolate.
struct WinogradMatrices {
  explicit WinogradMatrices(const Tiling& tiling);

  CoefficientMatrix image;
  CoefficientMatrix filter;
  CoefficientMatrix result;
};

CoefficientMatrix transposed(const CoefficientMatrix& matrix);

kernel::Expr float_literal(double value);

using VectorElement = std::function<kernel::Expr(int64_t)>;

/// Element `index` of the matrix times a vector. Its tests vanish where the loop over the index is
/// unrolled.
kernel::Expr transformed(const CoefficientMatrix& matrix, const Dim& index,
                         const VectorElement& term);

/// This equals `transformed`, and makes less code where the loop over the index is not unrolled.
kernel::Expr transformed_compactly(const CoefficientMatrix& matrix, const Dim& index,
                                   const VectorElement& term);

/// Whether a substitution leaves every index in the factor as it is.
bool is_unchanged_by(const kernel::Expr& factor, const Substitution& values);

/// How many of some channels lie side by side in a transformed operand that is made at run time.
/// That is as wide as a register tile gets, so a product can read the operand as it lies.
int64_t winograd_panel(const Dim& channels);

}  // namespace minitvm::schedule
