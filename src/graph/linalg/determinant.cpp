#include <cmath>

#include "graph/linalg/linalg.h"
#include "graph/linalg/steps.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn::linalg {
namespace {

/// Gives the product of the column, negated if the order is an odd permutation.
Array signed_product(const Array& column, const Array& order) {
  const Array others = transposed(order);
  const Array is_inverted = less(row_numbers(order), column_numbers(others)) & less(others, order);
  const Array inversions = sum(cast(is_inverted, DataType::Int64), {-2, -1});
  const Array total = reduce(ScalarOp::Mul, column, {-2, -1});
  return where(equal(inversions & 1, 0), total, 0 - total);
}

Array sign_from(const Lu& lu) { return signed_product(sign(diagonal_of(lu.factors)), lu.order); }
Array logarithm_from(const Array& factors) { return sum(log(abs(diagonal_of(factors))), {-2, -1}); }

/// The product of many pivots may leave the type's range on its way to a result that is within it.
/// Logarithms then take its place, though they round more.
Array determinant_from(const Lu& lu) {
  const Array total = signed_product(diagonal_of(lu.factors), lu.order);
  if (is_tiny(height(lu.factors))) return total;
  const Array is_in_range = greater(abs(total), 0) & less(abs(total), double{INFINITY});
  return where(is_in_range, total, sign_from(lu) * exp(logarithm_from(lu.factors)));
}

/// Gives the multiples of the pivot's row or column that clear the elements of a column after the
/// k-th.
Array multipliers(const Array& column, const Array& pivot, const Dim& k) {
  return where(greater(row_numbers(column), k), column / where(equal(pivot, 0), 1, pivot), 0);
}

/// Takes one step towards left * A * transpose(right) = D, a diagonal. A's cofactors are then the
/// sum over k of outer(left[k], right[k]) times the product of every pivot but the k-th, which
/// `terms` builds up without dividing. The pivot is the largest element that remains, so it is 0
/// only when nothing is left to clear.
Arrays eliminate_row_and_column(const Dim& k, const Arrays& state) {
  const Array &terms = state[3], &total = state[4];
  const Array is_done = less(row_numbers(terms), k) | less(column_numbers(terms), k);
  const Array sizes = where(is_done, -1, abs(state[0]));
  const auto largest_row = [](const Array& of) {
    const Array in_rows = reduce(ScalarOp::Max, of, {-1}, Keep::Axes);
    return unsqueeze(arg_extreme(ScalarOp::Max, in_rows, -2), {-1});
  };
  const Array row = largest_row(sizes);
  const Array column = largest_row(transposed(rows_at(sizes, row)));

  const Array turned = transposed(with_rows_swapped(state[0], k, row));
  const Array matrix = transposed(with_rows_swapped(turned, k, column));
  const Array left = with_rows_swapped(state[1], k, row);
  const Array right = with_rows_swapped(state[2], k, column);
  const Array parity = 1 - 2 * cast(equal(row, k) ^ equal(column, k), total.dtype());

  const Span own{k, 1};
  const Array top = rows_of(matrix, own);
  const Array pivot = columns_of(top, own);
  const Array down = multipliers(columns_of(matrix, own), pivot, k);
  return {matrix - down * top, left - down * rows_of(left, own),
          right - multipliers(transposed(top), pivot, k) * rows_of(right, own),
          terms * (parity * pivot) +
              transposed(parity * total * rows_of(left, own)) * rows_of(right, own),
          parity * total * pivot};
}

/// With indices that wrap around, the minors of a 3 by 3 matrix already have the right signs.
Array cofactors_of_three(const Array& a) {
  const auto rolled = [](const Array& x, int64_t axis, int64_t by) {
    return concat({slice(x, axis, by, 3 - by), slice(x, axis, 0, by)}, axis);
  };
  const auto at = [&](int64_t i, int64_t j) { return rolled(rolled(a, -2, i), -1, j); };
  return at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1);
}

}  // namespace

Array determinant(const Array& a) {
  if (!is_float(a.dtype())) fail("a determinant does not apply to {}", name_of(a.dtype()));
  const auto definition = [](const Arrays& x) {
    const Lu found = lu(x[0]);
    return Arrays{determinant_from(found)};
  };
  return cast(operation(kDeterminant, {}, {widen(as_square(a))}, definition)[0], a.dtype());
}

Array determinant_sign(const Factored& a) { return sign_from(a.lu); }

Array log_determinant(const Factored& a) {
  return operation(kLogDeterminant, {}, {a.matrix, a.lu.factors, a.lu.order},
                   [](const Arrays& x) { return Arrays{logarithm_from(x[1])}; })[0];
}

Array cofactors(const Array& a) {
  const Dim& given = width(a);
  if (given == 3) return cofactors_of_three(a);
  // The last two rows have a closed form, whose own derivative is right even when both pivots are
  // 0. A smaller matrix is extended with the identity, which changes no cofactor.
  const Dim n = max(given, 2);
  const Array ones = identity(a, n, n);
  const Array matrix = where(less(column_numbers(ones), given), resized(a, n, n), ones);

  const Arrays start{matrix, ones, ones, zero_matrix(a, n, n), identity(a, 1, 1)};
  const Arrays last = for_steps(n - 2, start, eliminate_row_and_column);
  const Array &terms = last[3], &total = last[4];
  const auto left = [&](int i) { return transposed(total * rows_of(last[1], {n - 2 + i, 1})); };
  const auto right = [&](int i) { return rows_of(last[2], {n - 2 + i, 1}); };
  const auto at = [&](int i, int j) { return block_of(last[0], {n - 2 + i, 1}, {n - 2 + j, 1}); };
  const Array all = terms * at(0, 0) * at(1, 1) - terms * at(0, 1) * at(1, 0) +
                    left(0) * (at(1, 1) * right(0) - at(1, 0) * right(1)) +
                    left(1) * (at(0, 0) * right(1) - at(0, 1) * right(0));
  return block_of(all, {0, given}, {0, given});
}

}  // namespace minitvm::nn::linalg
