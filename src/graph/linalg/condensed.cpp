// Reduction to tridiagonal or bidiagonal form by reflectors on both sides. Each reflector changes
// the whole matrix by a term of rank one or two. Those of a panel are only noted, and are then
// applied together by one product.

#include "graph/linalg/householder.h"
#include "graph/linalg/steps.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

/// The matrix a - transpose(x) y, in which only the first `terms` rows of x and y count.
struct Deferred {
  Array a;
  Array x;
  Array y;
  Dim terms;

  Deferred turned() const { return {transposed(a), y, x, terms}; }
  Array noted(const Array& of) const { return factor_of(of, {0, terms}, {0, width(of)}); }

  Array row(const Dim& i) const {
    return minus_product(rows_of(a, {i, 1}), transposed(factor_of(x, {0, terms}, {i, 1})),
                         noted(y));
  }

  /// Gives the row v times the matrix.
  Array weighted_by(const Array& v) const {
    return minus_product(times(v, a), times(v, transposed(noted(x))), noted(y));
  }

  void subtract(const Array& left, const Array& right) {
    x = with_block(x, left, terms, 0);
    y = with_block(y, right, terms, 0);
    terms += height(left);
  }
};

/// Condenses row and column i, and gives that row of the bands. It subtracts two terms: the first
/// has the left reflector on its left, and the second has the right one on its right.
using Condense = Array (*)(Deferred& matrix, const Dim& i);

Array tridiagonal_step(Deferred& matrix, const Dim& i) {
  const Array row = matrix.row(i);
  const auto [v, beside] = reflector(row, i + 1);
  const Array image = matrix.weighted_by(v);
  const Array w = image - sum(image * v, {-1}, Keep::Axes) * 0.5 * v;
  matrix.subtract(concat({v, w}, -2), concat({w, v}, -2));
  return concat({columns_of(row, {i, 1}), beside}, -1);
}

Array bidiagonal_step(Deferred& matrix, const Dim& i) {
  const auto [u, on_diagonal] = reflector(matrix.turned().row(i), i);
  matrix.subtract(u, matrix.weighted_by(u));
  const auto [v, beside] = reflector(matrix.row(i), i + 1);
  matrix.subtract(matrix.turned().weighted_by(v), v);
  return concat({on_diagonal, beside}, -1);
}

Condensed condensed(const Array& a, Condense condense) {
  const Dim& m = height(a);
  const Dim& n = width(a);
  const auto on_panel = [&](const Span& panel, const Arrays& state) -> Arrays {
    const Dim& k = panel.start;
    const Array rest = block_of(state[0], {k, m - k}, {k, n - k});
    const auto step = [&](const Dim& i, const Arrays& noted) -> Arrays {
      Deferred matrix{rest, noted[0], noted[1], 2 * i};
      const Array bands = condense(matrix, i);
      return {matrix.x, matrix.y, with_block(noted[2], bands, k + i, 0)};
    };
    const Arrays noted = for_steps(
        panel.size,
        {zero_matrix(a, 2 * panel.size, m - k), zero_matrix(a, 2 * panel.size, n - k), state[3]},
        step);
    const Array &x = noted[0], &y = noted[1];
    return {with_block(state[0], minus_product(rest, transposed(x), y), k, k),
            with_block(state[1], slice(x, -2, 0, panel.size, 2), k, k),
            with_block(state[2], slice(y, -2, 1, panel.size, 2), k, k), noted[2]};
  };
  const Arrays last = for_panels(
      n, kPanel, {a, zero_matrix(a, n, m), zero_matrix(a, n, n), zero_matrix(a, n, 2)}, on_panel);
  return {last[1], last[2], last[3]};
}

}  // namespace

Condensed tridiagonalized(const Array& a) { return condensed(a, tridiagonal_step); }
Condensed bidiagonalized(const Array& a) { return condensed(a, bidiagonal_step); }

}  // namespace minitvm::nn::linalg
