#include "graph/nn/determinant.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn {
namespace {

// Here matrices are [batch, n, n], their rows [batch, n], and their numbers [batch, 1].

Dims batch_of(const Array& x) { return part(x.shape(), 0, x.rank() - 2); }

Array as_matrices(const Array& x) {
  return reshape(x, {product(batch_of(x)), x.extent(-1), x.extent(-1)});
}

Array one_for_each(const Array& matrices) {
  return full(matrices.builder(), {matrices.extent(0), 1}, Scalar::from_int(matrices.dtype(), 1));
}

Array with_rows_swapped(const Array& matrices, const Array& a, const Array& b) {
  ir::Builder& builder = matrices.builder();
  const Array row = iota(builder, matrices.extent(1));
  return gather(matrices, {coordinate(builder, part(matrices.shape(), 0, 2), 0),
                           where(equal(row, a), b, where(equal(row, b), a, row))});
}

Array outer_product(const Array& column, const Array& row) {
  return unsqueeze(column, {2}) * unsqueeze(row, {1});
}

/// Gives the multiples of the pivot's row or column that clear the elements of `line` after the
/// k-th.
Array multipliers(const Array& line, const Array& pivot, const Array& k) {
  return where(greater(iota(line.builder(), line.extent(1)), k),
               line / where(equal(pivot, 0), 1, pivot), 0);
}

/// Takes one step of Gaussian elimination, with the largest pivot of column k.
Arrays eliminate_column(const Arrays& state) {
  const Array &matrix = state[0], &total = state[1], &k = state[2];
  const Array row = iota(matrix.builder(), matrix.extent(1));
  const Array sizes = where(less(row, k), -1, abs(take(matrix, k, 2)));
  const Array best = unsqueeze(arg_extreme(ScalarOp::Max, sizes, 1), {1});
  const Array swapped = with_rows_swapped(matrix, k, best);
  const Array top = take(swapped, k, 1);
  const Array pivot = unsqueeze(take(top, k, 1), {1});
  return {swapped - outer_product(multipliers(take(swapped, k, 2), pivot, k), top),
          total * where(equal(best, k), pivot, -pivot)};
}

/// Takes one step towards left * A * transpose(right) = D, a diagonal. A's cofactors are then the
/// sum over k of outer(left[k], right[k]) times the product of every pivot but the k-th, which
/// `terms` builds up without dividing. The pivot is the largest element that remains, so it is 0
/// only when nothing is left to clear.
Arrays eliminate_row_and_column(const Arrays& state) {
  const Array &terms = state[3], &total = state[4], &k = state[5];
  ir::Builder& builder = k.builder();
  const Dims& shape = terms.shape();
  const Dim& n = shape[1];
  const Array is_done = less(coordinate(builder, shape, 1), k) | less(iota(builder, n), k);
  const Array sizes = reshape(where(is_done, -1, abs(state[0])), {shape[0], n * n});
  const Array best = unsqueeze(arg_extreme(ScalarOp::Max, sizes, 1), {1});
  const Array row = best / n;
  const Array column = best % n;

  const Array turned = move_axis(with_rows_swapped(state[0], k, row), 1, 2);
  const Array matrix = move_axis(with_rows_swapped(turned, k, column), 1, 2);
  const Array left = with_rows_swapped(state[1], k, row);
  const Array right = with_rows_swapped(state[2], k, column);
  const Array one = one_for_each(matrix);
  const Array parity = where(equal(row, k) ^ equal(column, k), -one, one);

  const Array top = take(matrix, k, 1);
  const Array pivot = unsqueeze(take(top, k, 1), {1});
  const Array down = multipliers(take(matrix, k, 2), pivot, k);
  return {matrix - outer_product(down, top), left - outer_product(down, take(left, k, 1)),
          right - outer_product(multipliers(top, pivot, k), take(right, k, 1)),
          terms * unsqueeze(parity * pivot, {2}) +
              outer_product(parity * total * take(left, k, 1), take(right, k, 1)),
          parity * total * pivot};
}

}  // namespace

Array determinant(const Array& x) {
  const Dim& n = x.extent(-1);
  x.builder().require(
      {equal(x.extent(-2), n), "a matrix of {} by {} is not square", {x.extent(-2), n}});
  return float_composite({"determinant"}, x, [&](const Array& wide) {
    const Array matrices = as_matrices(wide);
    const Arrays start{matrices, one_for_each(matrices), iota(x.builder(), n)};
    return reshape(n == 0 ? start[1] : scan({2, n}, start, eliminate_column)[1], batch_of(x));
  });
}

Array cofactors(const Array& x) {
  ir::Builder& builder = x.builder();
  // The last two rows have a closed form, whose own derivative is right even when both pivots are
  // 0. A smaller matrix is extended with the identity, which changes no cofactor.
  const Dim& given = x.extent(-1);
  const Dim n = max(given, 2);
  const Dims shape{product(batch_of(x)), n, n};
  const Array zero = scalar(builder, 0, x.dtype());
  const Array place = iota(builder, n);
  const Array identity =
      broadcast_to(cast(equal(coordinate(builder, shape, 1), place), x.dtype()), shape);
  const Array padded = pad(as_matrices(x), {0, 0, 0}, {0, n - given, n - given}, zero);
  const Array matrices = where(less(place, given), padded, identity);

  const Arrays start{matrices,
                     identity,
                     identity,
                     broadcast_to(zero, shape),
                     one_for_each(matrices),
                     iota(builder, n - 2)};
  const Arrays last = scan({5, n - 2}, start, eliminate_row_and_column);
  const Array &left = last[1], &right = last[2], &terms = last[3], &total = last[4];
  const auto row = [&](const Array& of, int i) { return select(of, 1, n - 2 + i); };
  const auto at = [&](int i, int j) { return slice(row(last[0], i), 1, n - 2 + j, 1); };
  const auto times = [&](const Array& of, int i, int j) { return of * unsqueeze(at(i, j), {2}); };
  const Array all =
      times(times(terms, 0, 0), 1, 1) - times(times(terms, 0, 1), 1, 0) +
      outer_product(total * row(left, 0), at(1, 1) * row(right, 0) - at(1, 0) * row(right, 1)) +
      outer_product(total * row(left, 1), at(0, 0) * row(right, 1) - at(0, 1) * row(right, 0));
  return reshape(slice(slice(all, 1, 0, given), 2, 0, given), x.shape());
}

}  // namespace minitvm::nn
