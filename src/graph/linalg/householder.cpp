// Householder reflectors, and the QR factorization by them.

#include "graph/linalg/householder.h"

#include "graph/linalg/linalg.h"
#include "graph/linalg/steps.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

struct Triangularized {
  /// The upper triangle is R, and the rest has no meaning.
  Array r;
  Array reflectors;
};

/// Clears one column at a time. It works on the transpose, in which a column lies in one piece.
Triangularized triangularized_panel(const Array& a) {
  const Dim count = min(height(a), width(a));
  const auto step = [](const Dim& k, const Arrays& state) -> Arrays {
    const Array& x = state[0];
    const auto [v, remaining] = reflector(rows_of(x, {k, 1}), k);
    const Array is_pivot = equal(row_numbers(x), k) & equal(column_numbers(x), k);
    return {where(is_pivot, remaining, x - sum(x * v, {-1}, Keep::Axes) * v),
            with_block(state[1], v, k, 0)};
  };
  const Arrays last = for_steps(count, {transposed(a), zero_matrix(a, count, height(a))}, step);
  return {transposed(last[0]), last[1]};
}

Triangularized triangularized(const Array& a) {
  const Dim count = min(height(a), width(a));
  if (panel_size(count) == 1) return triangularized_panel(a);
  const auto step = [&](const Span& panel, const Arrays& state) -> Arrays {
    const Dim& k = panel.start;
    const Span below{k, height(a) - k};
    const Span right{panel.end(), width(a) - panel.end()};
    const auto [r, reflectors] = triangularized_panel(block_of(state[0], below, panel));
    const Array rest = reflected(reflectors, block_of(state[0], below, right), true);
    return {with_block(with_block(state[0], r, k, k), rest, k, right.start),
            with_block(state[1], reflectors, k, k)};
  };
  const Arrays last = for_panels(count, kPanel, {a, zero_matrix(a, count, height(a))}, step);
  return {last[0], last[1]};
}

}  // namespace

Reflector reflector(const Array& row, const Dim& position) {
  const Array is_first = equal(column_numbers(row), position);
  const Array given = where(less(column_numbers(row), position), 0, row);
  const Scale scale = scale_for_squares(largest_of(given, {-1}));
  const Array x = given * scale.factor;
  const Array first = sum(where(is_first, x, 0), {-1}, Keep::Axes);
  const Array others = sum(where(is_first, 0, x * x), {-1}, Keep::Axes);
  const Array is_clear = equal(others, 0);
  const Array length = sqrt(first * first + others);
  // With the sign opposite to that of the first element, their difference does not cancel.
  const Array remaining = where(is_clear, first, where(less(first, 0), length, -length));
  const Array weight = where(is_clear, 0, 1 / sqrt(length * (length + abs(first))));
  return {where(is_first, x - remaining, x) * weight, remaining * scale.inverse};
}

// The product of the reflectors is I - transpose(V) T V, where the inverse of T is the unit upper
// triangle of V transpose(V).
Array reflected(const Array& reflectors, const Array& x, bool is_transposed) {
  const Array gram = times(reflectors, transposed(reflectors));
  const Array along = times(columns_of(reflectors, {0, height(x)}), x);
  const Array weights = solve_triangular(gram, along, {.is_lower = is_transposed, .is_unit = true});
  return minus_product(resized(x, width(reflectors), width(x)), transposed(reflectors), weights);
}

Array orthonormalized(const Array& a) {
  const Qr factors = qr(a);
  return where(less(transposed(diagonal_of(columns_of(factors.r, {0, height(factors.r)}))), 0),
               -factors.q, factors.q);
}

Qr qr(const Array& a, bool with_complement) {
  const Arrays results = operation(kQr, {}, {a}, [&](const Arrays& x) {
    const Dim& m = height(a);
    const Dim k = min(m, width(a));
    const auto [r, reflectors] = triangularized(x[0]);
    const Dim& columns = with_complement ? m : k;
    const Array q = reflected(reflectors, identity(x[0], columns, columns));
    return Arrays{columns_of(q, {0, k}), upper_part(rows_of(r, {0, k})),
                  columns_of(q, {k, columns - k})};
  });
  return {results[0], results[1], results[2]};
}

}  // namespace minitvm::nn::linalg
