// Least squares by the singular value decomposition, which finds the rank too.

#include "graph/linalg/linalg.h"
#include "graph/linalg/matrix.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"

namespace minitvm::nn::linalg {

Pseudoinverse Pseudoinverse::transposed() const {
  return {linalg::transposed(matrix), v, inverses, u};
}

Array is_significant(const Array& singular_values, const Array& cutoff) {
  const Array least = unsqueeze(cutoff, {-1}) * largest_of(singular_values, {-1});
  return broadcast_to(greater(singular_values, maximum(least, 0)), singular_values.shape());
}

Array usual_cutoff(const Array& a) {
  return scalar(a.builder(), max(height(a), width(a)), a.dtype()) * epsilon_of(a);
}

Pseudoinverse pseudoinverse(const Array& a, const Svd& factors, const Array& cutoff) {
  const Array inverses = where(is_significant(factors.values, cutoff), 1 / factors.values, 0);
  return {a, held_constant(factors.u), held_constant(unsqueeze(inverses, {-1})),
          held_constant(factors.v)};
}

Array least_squares(const Pseudoinverse& a, const Array& b) {
  const auto definition = [](const Arrays& x) {
    return Arrays{times(x[3], x[2] * times(transposed(x[1]), x[4]))};
  };
  return operation(kLeastSquares, {}, as_system({a.matrix, a.u, a.inverses, a.v, b}),
                   definition)[0];
}

// The identity is made on the shorter side, where it is no larger than the matrix.
Array as_matrix(const Pseudoinverse& a) {
  const Dim& m = height(a.matrix);
  const Dim& n = width(a.matrix);
  if (estimate(m) <= estimate(n)) return least_squares(a, identity(a.matrix, m, m));
  return transposed(least_squares(a.transposed(), identity(a.matrix, n, n)));
}

}  // namespace minitvm::nn::linalg
