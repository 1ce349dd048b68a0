// Jacobi's method, for tiny matrices. A rotation of two rows clears one element of a symmetric
// matrix. For an SVD that matrix holds the products of the columns, and is never formed.
//
// Round r rotates each row i together with row (r - i) mod n, so n rounds make a sweep through all
// the pairs, and a round is a formula of the whole matrix.

#include "graph/linalg/householder.h"
#include "graph/linalg/spectral.h"
#include "graph/linalg/steps.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

/// Puts the partner of each row in its place.
Array partners(const Array& x, int64_t round) {
  const Array early = flip(rows_of(x, {0, round + 1}), {-2});
  if (height(x) == round + 1) return early;
  return concat({early, flip(rows_of(x, {round + 1, height(x) - round - 1}), {-2})}, -2);
}

Array partner_numbers(const Array& x, int64_t round) {
  return partners(unsqueeze(iota(x.builder(), height(x)), {1}), round);
}

/// The rotations of one round, as a column of cosines and one of sines.
struct Rotations {
  int64_t round;
  Array cosines;
  Array sines;

  Array operator()(const Array& x) const { return cosines * x - sines * partners(x, round); }
};

/// `shared` has the element that each row is to clear, in its partner's column.
Rotations rotations(int64_t round, const Array& diagonal, const Array& shared) {
  const Array own = row_numbers(diagonal);
  const Array other = partner_numbers(diagonal, round);
  // Both rows of a pair must find the very same angle, though rounding has spoilt the symmetry.
  const Array twice = shared + partners(shared, round);
  const Array cotangent = (partners(diagonal, round) - diagonal) / twice;
  const Array size = 1 / (abs(cotangent) + sqrt(cotangent * cotangent + 1));
  const Array is_positive = where(equal(cotangent, 0), less(own, other), greater(cotangent, 0));
  const Array tangent =
      where(equal(twice, 0) | equal(own, other), 0, where(is_positive, size, -size));
  const Array cosine = 1 / sqrt(tangent * tangent + 1);
  return {round, cosine, tangent * cosine};
}

/// Whether any element off the diagonal still matters, beside the two on it that it couples.
Array is_coupled(const Array& symmetric) {
  const double epsilon = epsilon_of(symmetric);
  const Array roots = sqrt(abs(diagonal_of(symmetric)));
  const Array sizes = maximum(roots, epsilon * largest_of(roots));
  const Array matters = greater(abs(symmetric), 4 * epsilon * sizes * transposed(sizes));
  return reduce_all(ScalarOp::Or,
                    matters & less(row_numbers(symmetric), column_numbers(symmetric)));
}

using Round = std::function<Arrays(int64_t round, const Arrays& state)>;

/// The state is a matrix and the product of the rotations so far. `symmetric_of` gives the matrix
/// that is to become diagonal.
Arrays swept(const Array& a, const Round& round,
             const std::function<Array(const Array&)>& symmetric_of) {
  const int64_t n = height(a).constant_term();
  const auto sweep = [&](Arrays state) {
    // The first round of two rows would leave each alone.
    for (int64_t r = n == 2 ? 1 : 0; r < n; ++r) state = round(r, state);
    return state;
  };
  Arrays state{a, identity(a, n, n)};
  // Convergence is quadratic, and for so few rows these sweeps reach the limit of float64.
  if (constexpr std::array kSweeps{0, 0, 2, 6}; n < std::ssize(kSweeps)) {
    for (int i = 0; i < kSweeps.at(n); ++i) state = sweep(state);
    return state;
  }
  constexpr int64_t kMostSweeps = 40;
  return until_settled(kMostSweeps, state, [&](const Arrays& now) {
    const Arrays next = sweep(now);
    return joined({is_coupled(symmetric_of(next[0]))}, next);
  });
}

}  // namespace

Eigh jacobi_eigh(const Array& a) {
  const auto round = [](int64_t r, const Arrays& state) -> Arrays {
    const Array& x = state[0];
    const Rotations rotated = rotations(r, diagonal_of(x), diagonal_of(partners(x, r)));
    const Array other = partner_numbers(x, r);
    const Array is_cleared = equal(column_numbers(x), other) & ~equal(row_numbers(x), other);
    return {where(is_cleared, 0, rotated(transposed(rotated(x)))), rotated(state[1])};
  };
  const Scale scale = scale_for_squares(largest_of(a));
  const Arrays last = swept(a * scale.factor, round, std::identity());
  const Array values = diagonal_of(last[0]);
  const Array order = inverse_order(ranks_of(values));
  return {rows_at(values, order) * scale.inverse, transposed(rows_at(last[1], order))};
}

Svd jacobi_svd(const Array& a) {
  const auto dots = [](const Array& x, const Array& y) { return sum(x * y, {-1}, Keep::Axes); };
  const auto round = [&](int64_t r, const Arrays& state) -> Arrays {
    const Array& x = state[0];
    const Rotations rotated = rotations(r, dots(x, x), dots(x, partners(x, r)));
    return {rotated(x), rotated(state[1])};
  };
  const Scale scale = scale_for_squares(largest_of(a));
  const Arrays last = swept(transposed(a * scale.factor), round,
                            [](const Array& x) { return times(x, transposed(x)); });
  const Array values = sqrt(dots(last[0], last[0]));
  const Array order = inverse_order(ranks_of(-values));
  // Dividing by the values would not give orthonormal vectors where those are zero, or nearly so.
  return {orthonormalized(transposed(rows_at(last[0], order))),
          rows_at(values, order) * scale.inverse, transposed(rows_at(last[1], order))};
}

}  // namespace minitvm::nn::linalg
