// LU factorization with partial pivoting, and the solvers that use it.
//
// A large matrix is factored in Crout's order: each step finishes a panel of L's columns and then
// one of U's rows. Each takes one long product, and the rest of the matrix is only read.

#include "graph/linalg/linalg.h"
#include "graph/linalg/steps.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

Array first_order(const Array& a) {
  return broadcast_to(row_numbers(a), joined(batch_of(a), {height(a), 1}));
}

/// A pivot is zero only if all that it divides is, and a singular matrix has factors too.
Array divided_by_pivot(const Array& x, const Array& pivot) {
  return x / where(equal(pivot, 0), 1, pivot);
}

/// Plain Gaussian elimination, in which every step is a formula of the whole matrix.
Lu eliminated(const Array& a) {
  const auto step = [](const Dim& k, const Arrays& state) -> Arrays {
    const Array row = row_numbers(state[0]);
    const Array column = column_numbers(state[0]);
    const Array sizes = abs(block_of(state[0], {k, height(state[0]) - k}, {k, 1}));
    const Array best = unsqueeze(arg_extreme(ScalarOp::Max, sizes, -2), {-1}) + k;
    const Array x = with_rows_swapped(state[0], k, best);
    const Array multipliers = divided_by_pivot(columns_of(x, {k, 1}), block_of(x, {k, 1}, {k, 1}));
    const Array rest = where(equal(column, k), multipliers, x - multipliers * rows_of(x, {k, 1}));
    return {where(greater(row, k) & greater_equal(column, k), rest, x),
            with_rows_swapped(state[1], k, best)};
  };
  const Arrays last = for_steps(max(width(a) - 1, 0), {a, first_order(a)}, step);
  return {last[0], last[1]};
}

/// Factors a tall panel a column at a time. It works on the transpose, in which a column lies in
/// one piece. The order of the rows travels as one more column, so that one swap moves both.
Lu factored_panel(const Array& a) {
  const Dim& m = height(a);
  const Dim& n = width(a);
  const auto step = [&](const Dim& k, const Arrays& state) -> Arrays {
    Array x = state[0];
    const Span done{0, k};
    const Span own{k, 1};
    const Span below{k, m - k};
    const Array column =
        minus_product(block_of(x, own, below), factor_of(x, own, done), factor_of(x, done, below));
    const Array best = unsqueeze(arg_extreme(ScalarOp::Max, abs(column), -1), {-1});
    const Array pivot = rows_at(transposed(column), best);
    x = with_block(
        x, where(equal(column_numbers(column), best), pivot, divided_by_pivot(column, pivot)), k,
        k);

    const Array is_first = equal(iota(x.builder(), 2), 0);
    x = with_columns_at(x, where(is_first, k, best + k),
                        columns_at(x, where(is_first, best + k, k)));

    const Span right{k + 1, n - k - 1};
    const Array row =
        minus_product(block_of(x, right, own), factor_of(x, right, done), factor_of(x, done, own));
    return {with_block(x, row, k + 1, k)};
  };
  const Array numbered = concat({transposed(a), transposed(cast(first_order(a), a.dtype()))}, -2);
  const Array last = for_steps(n, {numbered}, step)[0];
  return {transposed(rows_of(last, {0, n})),
          cast(transposed(rows_of(last, {n, 1})), DataType::Int64)};
}

Lu factored_by_panels(const Array& a) {
  const Dim& n = height(a);
  const auto step = [&](const Span& panel, const Arrays& state) -> Arrays {
    Array x = state[0];
    const Dim& k = panel.start;
    const Span done{0, k};
    const Span below{k, n - k};
    const Span right{panel.end(), n - panel.end()};
    const Lu part = factored_panel(minus_product(
        block_of(x, below, panel), factor_of(x, below, done), factor_of(x, done, panel)));

    // Only the pivots' rows have moved, and those whose places they took.
    const Array pivots = rows_of(part.order, {0, panel.size});
    const Array places = concat({first_order(pivots), pivots}, -2);
    const auto swapped = [&](const Array& whole) {
      return with_rows_at(whole, places + k, rows_at(whole, rows_at(part.order, places) + k));
    };
    x = with_block(swapped(x), part.factors, k, k);

    const Array rest = minus_product(block_of(x, panel, right), factor_of(x, panel, done),
                                     factor_of(x, done, right));
    const Array rows = solve_triangular(rows_of(part.factors, {0, panel.size}), rest, kUnitLower);
    return {with_block(x, rows, k, right.start), swapped(state[1])};
  };
  const Arrays last = for_panels(n, kPanel, {a, first_order(a)}, step);
  return {last[0], last[1]};
}

}  // namespace

Lu lu(const Array& a) {
  const Arrays results = operation(kLu, {}, {as_square(a)}, [](const Arrays& x) {
    const Dim& n = height(x[0]);
    const Lu found = is_tiny(n)           ? eliminated(x[0])
                     : panel_size(n) == 1 ? factored_panel(x[0])
                                          : factored_by_panels(x[0]);
    return Arrays{found.factors, found.order};
  });
  return {results[0], results[1]};
}

Factored factored(const Array& a) {
  const Array square = as_square(a);
  return {square, lu(held_constant(square))};
}

Array solve(const Factored& a, const Array& b, bool is_transposed) {
  const auto definition = [&](const Arrays& x) -> Arrays {
    const Array& order = x[2];
    if (!is_transposed) {
      const Array half = solve_triangular(x[1], rows_at(x[3], order), kUnitLower);
      return {solve_triangular(x[1], half, kUpper)};
    }
    const Array factors = transposed(x[1]);
    const Array half = solve_triangular(factors, x[3], kLower);
    return {
        rows_at(solve_triangular(factors, half, kUnitLower.transposed()), inverse_order(order))};
  };
  return operation(kSolve, {{"transposed", int64_t{is_transposed}}},
                   as_system({a.matrix, a.lu.factors, a.lu.order, b}), definition)[0];
}

Array inverse(const Factored& a) {
  return solve(a, identity(a.matrix, height(a.matrix), height(a.matrix)));
}

Array matrix_power(const Array& a, int64_t exponent) {
  Array square = exponent < 0 ? inverse(factored(a)) : as_square(a);
  std::optional<Array> result;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = result ? matmul(*result, square) : square;
    if (exponent / 2 != 0) square = matmul(square, square);
  }
  return result ? *result : identity(square, height(square), height(square));
}

}  // namespace minitvm::nn::linalg
