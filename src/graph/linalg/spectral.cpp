// Eigenvalues and singular values. A matrix that is not tiny is first condensed to two diagonals.

#include "graph/linalg/spectral.h"

#include <cmath>

#include "graph/linalg/householder.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

/// An iteration would turn an infinity or a NaN into numbers that look like an answer.
Arrays spoilt_unless_finite(const Array& a, const Arrays& results) {
  const Array is_finite = less(largest_of(a), double{INFINITY});
  return map_each(results, [&](const Array& x) { return where(is_finite, x, double{NAN}); });
}

Eigh condensed_eigh(const Array& a) {
  const Condensed form = tridiagonalized(a);
  const auto [values, vectors] =
      tridiagonal_eigh(columns_of(form.bands, {0, 1}), columns_of(form.bands, {1, 1}));
  return {values, reflected(form.left, vectors)};
}

// Golub and Kahan's tridiagonal matrix has zeros on its diagonal, and the two bands in turn beside
// it. Its eigenvalues are the singular values and their negatives, and each of its vectors has the
// elements of v and u in turn. The vectors of a tiny value mix with those of its negative, so u and
// v are made orthonormal afterwards, which changes the product by no more than rounding does.
Svd condensed_svd(const Array& a) {
  const Dim& n = width(a);
  const Condensed form = bidiagonalized(a);
  const auto [values, vectors] = tridiagonal_eigh(
      zero_matrix(a, 2 * n, 1), reshape(form.bands, joined(batch_of(a), {2 * n, 1})));
  const Array positive = flip(columns_of(vectors, {n, n}), {-1});
  const Array sides =
      orthonormalized(move_axis(reshape(positive, joined(batch_of(a), {n, 2, n})), -2, -3));
  return {reflected(form.left, select(sides, -3, 1)),
          maximum(flip(rows_of(values, {n, n}), {-2}), 0),
          reflected(form.right, select(sides, -3, 0))};
}

/// A wide matrix is transposed first. Which kind it is may be known only at run time.
Svd svd_of_any_shape(const Array& a) {
  const Dim& m = height(a);
  const Dim& n = width(a);
  const Dim k = min(m, n);
  const auto either = [&](const Array& if_tall, const Array& if_wide, const Dim& rows) {
    if (always(at_most(n, m))) return resized(if_tall, rows, k);
    if (always(at_most(m, n))) return resized(if_wide, rows, k);
    return where(less_equal(scalar(a.builder(), n), m), resized(if_tall, rows, k),
                 resized(if_wide, rows, k));
  };
  const Array tall = either(a, transposed(a), max(m, n));
  const auto [u, values, v] = is_tiny(k) ? jacobi_svd(tall) : condensed_svd(tall);
  return {either(u, v, m), values, either(v, u, n)};
}

}  // namespace

Eigh eigh(const Array& a) {
  const Arrays results = operation(kEigh, {}, {as_square(a)}, [](const Arrays& x) {
    const auto [values, vectors] = is_tiny(width(x[0])) ? jacobi_eigh(x[0]) : condensed_eigh(x[0]);
    const Arrays found = spoilt_unless_finite(x[0], {values, vectors});
    return Arrays{squeeze(found[0], {-1}), found[1]};
  });
  return {results[0], results[1]};
}

Svd svd(const Array& a) {
  const Arrays results = operation(kSvd, {}, {a}, [](const Arrays& x) {
    const auto [u, values, v] = svd_of_any_shape(x[0]);
    const Arrays found = spoilt_unless_finite(x[0], {u, values, v});
    return Arrays{found[0], squeeze(found[1], {-1}), found[2]};
  });
  return {results[0], results[1], results[2]};
}

}  // namespace minitvm::nn::linalg
