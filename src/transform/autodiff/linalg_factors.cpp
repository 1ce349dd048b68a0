// The derivatives of factorizations. Each forward rule differentiates the equation that defines the
// factors, and each reverse rule is the transpose of the forward one. In the comments a prime is a
// transpose. A name that starts with d is a tangent, and one that starts with g is a cotangent.

#include "graph/linalg/linalg.h"
#include "graph/linalg/matrix.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/autodiff/linalg_rules.h"

namespace minitvm::autodiff::matrices {

using namespace nn;
using namespace nn::linalg;

namespace {

/// Every factorization has one operand.
Array factor(const Site& site, size_t i) { return site.operand(1 + i); }

/// Gives x times the inverse of t.
Array divided_on_right(const Array& x, const Array& t, Triangle triangle) {
  return transposed(solve_triangular(transposed(t), transposed(x), triangle.transposed()));
}

/// Gives the lower triangular y for which y + y' is the symmetric x.
Array lower_half(const Array& x) {
  return where(equal(row_numbers(x), column_numbers(x)), x * 0.5, lower_part(x));
}

Array skew_part(const Array& x) { return (x - transposed(x)) * 0.5; }

/// Gives 1 / x, or 0 where that is not wanted. Every derivative of it is 0 there too.
Array inverse_unless(const Array& is_unwanted, const Array& x) {
  return where(is_unwanted, 0, 1 / where(is_unwanted, 1, x));
}

/// Gives 1 / (values[j] - values[i]). Values that only rounding tells apart count as equal. The
/// vectors of equal values may be any basis of their space, and are taken not to turn within it.
Array inverse_gaps(const Array& values) {
  const Array row = unsqueeze(values, {-2});
  const Array gaps = row - unsqueeze(values, {-1});
  const Array sizes = abs(row) + abs(transposed(row));
  return inverse_unless(less_equal(abs(gaps), 8 * epsilon_of(values) * sizes), gaps);
}

/// Gives 1 / (values[i] + values[j]) off the diagonal.
Array inverse_sums(const Array& values) {
  const Array sums = unsqueeze(values, {-2}) + unsqueeze(values, {-1});
  return inverse_unless(equal(sums, 0) | equal(row_numbers(sums), column_numbers(sums)), sums);
}

/// Gives the part of x that is outside the span of the singular vectors, with each column divided
/// by its value. `inside` is vectors' x. There is no such part if the vectors span everything.
std::optional<Array> outside_part(const Array& x, const Array& vectors, const Array& inside,
                                  const Array& values) {
  if (height(vectors) == width(vectors)) return std::nullopt;
  const Array row = unsqueeze(values, {-2});
  return minus_product(x, vectors, inside) * inverse_unless(equal(row, 0), row);
}

}  // namespace

// From a = l l', inverse(l) da inverse(l') = y + y', where dl = l y.

Derivatives forward_cholesky(const Site& site, const Derivatives& d) {
  const Array l = factor(site, 0);
  const Array half = solve_triangular(l, d[0].value(), kLower);
  return {times(l, lower_half(solve_triangular(l, transposed(half), kLower)))};
}

Derivatives reverse_cholesky(const Site& site, const Derivatives& g) {
  const Array u = transposed(factor(site, 0));
  const Array half = solve_triangular(u, lower_half(times(u, lower_part(g[0].value()))), kUpper);
  return {solve_triangular(u, transposed(half), kUpper)};
}

// With a's rows in order, inverse(l) da inverse(u) = inverse(l) dl + du inverse(u). The first term
// is strictly lower triangular, and the second is upper triangular.

Derivatives forward_lu(const Site& site, const Derivatives& d) {
  const Array both = factor(site, 0);
  const Array half = solve_triangular(both, rows_at(d[0].value(), factor(site, 1)), kUnitLower);
  const Array y = divided_on_right(half, both, kUpper);
  const Array lower = lower_part(y, true);
  return {lower + times(lower_part(both, true), lower) + times(upper_part(y), upper_part(both)),
          {}};
}

Derivatives reverse_lu(const Site& site, const Derivatives& g) {
  const Array both = transposed(factor(site, 0));
  const Array gl = lower_part(g[0].value(), true);
  const Array gy = lower_part(gl + times(upper_part(both, true), gl), true) +
                   upper_part(times(upper_part(g[0].value()), lower_part(both)));
  const Array half = divided_on_right(gy, both, kLower);
  return {rows_at(solve_triangular(both, half, kUnitLower.transposed()),
                  inverse_order(factor(site, 1)))};
}

// Only the first k columns of a decide q. For those, c = da inverse(r), and q' c is the skew matrix
// q' dq plus an upper triangular one. The complement turns as little as it can while it stays
// orthogonal to q.

Derivatives forward_qr(const Site& site, const Derivatives& d) {
  const Array q = factor(site, 0);
  const Array r = factor(site, 1);
  const Span leading{0, width(q)};
  const Array c =
      divided_on_right(columns_of(d[0].value(), leading), columns_of(r, leading), kUpper);
  const Array inside = times(transposed(q), c);
  const Array turn = 2 * skew_part(lower_part(inside, true));
  const Array dq = c + times(q, turn - inside);
  return {dq, upper_part(minus_product(times(transposed(q), d[0].value()), turn, r)),
          -times(q, times(transposed(dq), factor(site, 2)))};
}

Derivatives reverse_qr(const Site& site, const Derivatives& g) {
  const Array q = factor(site, 0);
  const Array r = factor(site, 1);
  Array gq = g[0] ? *g[0] : zero_matrix(q, height(q), width(q));
  if (g[2]) gq = minus_product(gq, factor(site, 2), times(transposed(*g[2]), q));
  const Array gr = g[1] ? upper_part(*g[1]) : zero_matrix(r, height(r), width(r));
  const Array inside = times(transposed(q), gq);
  const Array gturn = minus_product(inside, gr, transposed(r));
  const Array gc = gq + times(q, lower_part(2 * skew_part(gturn), true) - inside);
  const Array leading = divided_on_right(gc, transposed(columns_of(r, {0, width(q)})), kLower);
  return {times(q, gr) + resized(leading, height(q), width(r))};
}

// In the basis of the vectors, the diagonal of da moves the values, and the rest turns the vectors.

Derivatives forward_eigh(const Site& site, const Derivatives& d) {
  const Array v = factor(site, 1);
  const Array image = times(d[0].value(), v);
  return {sum(v * image, {-2}),
          times(v, inverse_gaps(factor(site, 0)) * times(transposed(v), image))};
}

Derivatives reverse_eigh(const Site& site, const Derivatives& g) {
  const Array v = factor(site, 1);
  std::optional<Array> by_values;
  std::optional<Array> by_vectors;
  if (g[0]) by_values = v * unsqueeze(*g[0], {-2});
  // Only the skew part counts. Taking it first keeps a small gap from magnifying the rest.
  if (g[1]) {
    by_vectors = times(v, inverse_gaps(factor(site, 0)) * skew_part(times(transposed(v), *g[1])));
  }
  return {times(plus(by_values, by_vectors), transposed(v))};
}

// The symmetric part of u' da v turns u and v together, and the skew part turns them apart.

Derivatives forward_svd(const Site& site, const Derivatives& d) {
  const Array u = factor(site, 0);
  const Array s = factor(site, 1);
  const Array v = factor(site, 2);
  const Array image = times(d[0].value(), v);
  const Array inside = times(transposed(u), image);
  const Array together = symmetrized(inside) * inverse_gaps(s);
  const Array apart = skew_part(inside) * inverse_sums(s);
  const Array other = times(transposed(d[0].value()), u);
  return {plus(times(u, together + apart), outside_part(image, u, inside, s)), sum(u * image, {-2}),
          plus(times(v, together - apart), outside_part(other, v, transposed(inside), s))};
}

Derivatives reverse_svd(const Site& site, const Derivatives& g) {
  const Array u = factor(site, 0);
  const Array s = factor(site, 1);
  const Array v = factor(site, 2);
  if (!g[0] && !g[2]) return {times(u * unsqueeze(g[1].value(), {-2}), transposed(v))};
  const Array none = zero_matrix(u, width(u), width(u));
  const Array in_u = g[0] ? times(transposed(u), *g[0]) : none;
  const Array in_v = g[2] ? times(transposed(v), *g[2]) : none;
  Array inside =
      skew_part(in_u + in_v) * inverse_gaps(s) + skew_part(in_u - in_v) * inverse_sums(s);
  if (g[1]) inside = inside + diagonal_matrix(unsqueeze(*g[1], {-1}));
  const auto beyond_u = g[0] ? outside_part(*g[0], u, in_u, s) : std::nullopt;
  const auto beyond_v = g[2] ? outside_part(*g[2], v, in_v, s) : std::nullopt;
  const Array ga = times(plus(times(u, inside), beyond_u), transposed(v));
  return {beyond_v ? ga + times(u, transposed(*beyond_v)) : ga};
}

}  // namespace minitvm::autodiff::matrices
