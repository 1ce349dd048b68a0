// The derivatives of solvers and determinants. Each solves with the same factors again. A name that
// starts with d is a tangent, and one that starts with g is a cotangent.

#include "graph/linalg/linalg.h"
#include "graph/linalg/matrix.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/autodiff/linalg_rules.h"

namespace minitvm::autodiff::matrices {

using namespace nn;
using namespace nn::linalg;

namespace {

bool flag_of(const Site& site, const std::string& name) {
  return std::get<int64_t>(std::get<ir::Composite>(site.op).settings.at(name)) != 0;
}

Triangle triangle_of(const Site& site) { return {flag_of(site, "lower"), flag_of(site, "unit")}; }

Array part_read(const Array& t, Triangle triangle) {
  return (triangle.is_lower ? lower_part : upper_part)(t, triangle.is_unit);
}

Factored factored_of(const Site& site) {
  return {site.operand(0), {site.operand(1), site.operand(2)}};
}

Pseudoinverse pseudoinverse_of(const Site& site) {
  return {site.operand(0), site.operand(1), site.operand(2), site.operand(3)};
}

Array inverse_transposed(const Site& site) { return transposed(inverse(factored_of(site))); }

}  // namespace

// If a x = b, then a dx = db - da x.

Derivatives forward_triangular(const Site& site, const Derivatives& d) {
  const Triangle triangle = triangle_of(site);
  std::optional<Array> moved;
  if (d[0]) moved = -times(part_read(*d[0], triangle), site.result());
  return {solve_triangular(site.operand(0), plus(d[1], moved), triangle)};
}

Derivatives reverse_triangular(const Site& site, const Derivatives& g) {
  const Triangle triangle = triangle_of(site);
  const Array gb =
      solve_triangular(transposed(site.operand(0)), g[0].value(), triangle.transposed());
  return {part_read(-times(gb, transposed(site.result())), triangle), gb};
}

Derivatives forward_solve(const Site& site, const Derivatives& d) {
  const bool is_transposed = flag_of(site, "transposed");
  std::optional<Array> moved;
  if (d[0]) moved = -times(is_transposed ? transposed(*d[0]) : *d[0], site.result());
  return {solve(factored_of(site), plus(d[3], moved), is_transposed)};
}

Derivatives reverse_solve(const Site& site, const Derivatives& g) {
  const bool is_transposed = flag_of(site, "transposed");
  const Array x = site.result();
  const Array gb = solve(factored_of(site), g[0].value(), !is_transposed);
  return {-(is_transposed ? times(x, transposed(gb)) : times(gb, transposed(x))), {}, {}, gb};
}

// These follow Golub and Pereyra, and hold while the rank stays the same. With the pseudoinverse P,
// the residual r = b - a x and y = P' x, in which a prime is a transpose,
//   dx = P (db - da x + P' da' r) + (I - P a) da' y.

Derivatives forward_least_squares(const Site& site, const Derivatives& d) {
  const Pseudoinverse p = pseudoinverse_of(site);
  if (!d[0]) return {least_squares(p, d[4].value())};
  const Array x = site.result();
  const Array residual = minus_product(site.operand(4), p.matrix, x);
  const Array turn = times(transposed(*d[0]), least_squares(p.transposed(), x));
  const Array moved = least_squares(p.transposed(), times(transposed(*d[0]), residual)) -
                      times(*d[0], x) - times(p.matrix, turn);
  return {least_squares(p, plus(d[4], moved)) + turn};
}

Derivatives reverse_least_squares(const Site& site, const Derivatives& g) {
  const Pseudoinverse p = pseudoinverse_of(site);
  const Array x = site.result();
  const Array residual = minus_product(site.operand(4), p.matrix, x);
  const Array gb = least_squares(p.transposed(), g[0].value());
  const Array unseen = minus_product(g[0].value(), transposed(p.matrix), gb);
  const Array ga = times(residual, transposed(least_squares(p, gb))) - times(gb, transposed(x)) +
                   times(least_squares(p.transposed(), x), transposed(unseen));
  return {ga, {}, {}, {}, gb};
}

Derivatives forward_determinant(const Site& site, const Derivatives& d) {
  return {sum(cofactors(site.operand(0)) * d[0].value(), {-2, -1})};
}

Derivatives reverse_determinant(const Site& site, const Derivatives& g) {
  return {cofactors(site.operand(0)) * unsqueeze(g[0].value(), {-2, -1})};
}

Derivatives forward_log_determinant(const Site& site, const Derivatives& d) {
  return {sum(inverse_transposed(site) * d[0].value(), {-2, -1})};
}

Derivatives reverse_log_determinant(const Site& site, const Derivatives& g) {
  return {inverse_transposed(site) * unsqueeze(g[0].value(), {-2, -1}), {}, {}};
}

}  // namespace minitvm::autodiff::matrices
