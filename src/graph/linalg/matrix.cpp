#include "graph/linalg/matrix.h"

#include <cmath>
#include <limits>

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn::linalg {
namespace {

/// Gives the indices by which a gather or a scatter reaches these rows of each matrix.
Arrays row_indices(const Array& positions) {
  const Array rows = squeeze(positions, {-1});
  const auto along_batch = [&](int64_t axis) {
    return coordinate(rows.builder(), rows.shape(), axis);
  };
  return joined(map_each(sequence(0, rows.rank() - 1), along_batch), {rows});
}

Array in_every_row(const Array& a, const Array& row) {
  return broadcast_to(row, joined(batch_of(a), {height(a), width(row)}));
}

}  // namespace

Dims batch_of(const Array& a) {
  if (a.rank() < 2) fail("expected a matrix, not {}", to_string(a.type()));
  return part(a.shape(), 0, a.rank() - 2);
}

bool is_tiny(const Dim& extent) {
  constexpr int64_t kMostUnrolled = 8;
  return extent.as_constant() && extent.constant_term() <= kMostUnrolled;
}

Array as_square(const Array& a) {
  const Dims batch = batch_of(a);
  a.builder().require(
      {equal(height(a), width(a)), "a matrix of {} by {} is not square", {height(a), width(a)}});
  const Dim& n = height(a).as_constant() ? height(a) : width(a);
  return reshape(a, joined(batch, {n, n}));
}

Arrays as_system(Arrays operands) {
  const Array& a = operands.front();
  Array& b = operands.back();
  if (a.dtype() != b.dtype()) {
    fail("the matrix is {}, and the right-hand side {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  const Dims batch = broadcast_shape(batch_of(a), batch_of(b));
  a.builder().require({equal(height(a), height(b)),
                       "the matrix has {} rows, and the right-hand side {}",
                       {height(a), height(b)}});
  b = reshape(b, joined(batch_of(b), {height(a), width(b)}));
  return map_each(operands, [&](const Array& x) {
    return broadcast_to(x, joined(batch, {height(x), width(x)}));
  });
}

Array zero_matrix(const Array& like, const Dim& rows, const Dim& columns) {
  return full(like.builder(), joined(batch_of(like), {rows, columns}),
              Scalar::from_int(like.dtype(), 0));
}

Array identity(const Array& like, const Dim& rows, const Dim& columns) {
  const Array zeros = zero_matrix(like, rows, columns);
  return where(equal(row_numbers(zeros), column_numbers(zeros)), 1, zeros);
}

Array row_numbers(const Array& a) { return coordinate(a.builder(), a.shape(), -2); }
Array column_numbers(const Array& a) { return coordinate(a.builder(), a.shape(), -1); }

Array transposed(const Array& a) { return move_axis(a, -1, -2); }

// Halving first keeps the sum from overflowing.
Array symmetrized(const Array& a) { return a * 0.5 + transposed(a) * 0.5; }

Array lower_part(const Array& a, bool strict) {
  return where((strict ? less : less_equal)(column_numbers(a), row_numbers(a)), a, 0);
}

Array upper_part(const Array& a, bool strict) {
  return where((strict ? less : less_equal)(row_numbers(a), column_numbers(a)), a, 0);
}

Array diagonal_of(const Array& a) {
  return sum(where(equal(row_numbers(a), column_numbers(a)), a, 0), {-1}, Keep::Axes);
}

Array diagonal_matrix(const Array& column) {
  return where(equal(row_numbers(column), iota(column.builder(), height(column))), column, 0);
}

Array rows_of(const Array& a, const Span& rows) { return slice(a, -2, rows.start, rows.size); }

Array columns_of(const Array& a, const Span& columns) {
  return slice(a, -1, columns.start, columns.size);
}

Array block_of(const Array& a, const Span& rows, const Span& columns) {
  const Dims batch = batch_of(a);
  return emit(ir::Slice{joined(Dims(batch.size(), 0), {rows.start, columns.start}),
                        joined(batch, {rows.size, columns.size}), Ints(a.rank(), 1)},
              {a});
}

// Fusion copies a slice of an array that is later updated in place, lest the read be put off until
// after the update. Here the update waits for the product anyway, and a slice of the transpose is
// read where it lies.
Array factor_of(const Array& a, const Span& rows, const Span& columns) {
  const Span& first = columns;
  const Span& second = rows;
  return transposed(block_of(transposed(a), first, second));
}

Array with_block(const Array& a, const Array& block, const Dim& row, const Dim& column) {
  if (block.shape() == a.shape()) return block;
  return emit(ir::UpdateSlice{joined(Dims(a.rank() - 2, 0), {row, column})}, {a, block});
}

Array resized(const Array& a, const Dim& rows, const Dim& columns) {
  const Dims more = joined(Dims(a.rank() - 2, 0), {rows - height(a), columns - width(a)});
  return pad(a, Dims(a.rank(), 0), more, scalar(a.builder(), 0, a.dtype()));
}

Array rows_at(const Array& a, const Array& positions) {
  if (!is_tiny(height(a))) return gather(a, row_indices(positions));
  // A choice among a few rows can stay in registers, whereas a gather needs them in memory.
  Array chosen = zero_matrix(a, height(positions), width(a));
  for (const int64_t row : sequence(0, height(a).constant_term())) {
    chosen = where(equal(positions, row), rows_of(a, {row, 1}), chosen);
  }
  return chosen;
}

Array with_rows_at(const Array& a, const Array& positions, const Array& rows) {
  return scatter(a, row_indices(positions), rows);
}

Array columns_at(const Array& a, const Array& positions) {
  return take_along_axis(a, in_every_row(a, positions), -1);
}

Array with_columns_at(const Array& a, const Array& positions, const Array& columns) {
  return put_along_axis(a, in_every_row(a, positions), columns, -1);
}

Array with_rows_swapped(const Array& a, const Dim& row, const Array& position) {
  const Array place = row_numbers(a);
  return where(equal(place, row), rows_at(a, position),
               where(equal(place, position), rows_of(a, {row, 1}), a));
}

Array inverse_order(const Array& order) {
  const Array others = transposed(order);
  return sum(where(equal(others, row_numbers(order)), column_numbers(others), 0), {-1}, Keep::Axes);
}

Array ranks_of(const Array& column) {
  const Array others = transposed(column);
  const Array is_before = where(less(column_numbers(others), row_numbers(column)),
                                ~less(column, others), less(others, column));
  return sum(cast(is_before, DataType::Int64), {-1}, Keep::Axes);
}

Array times(const Array& a, const Array& b) {
  return emit(ir::Contract{std::ssize(batch_of(a)), 1, a.dtype()}, {a, b});
}

Array minus_product(const Array& c, const Array& a, const Array& b) {
  return width(a) == 0 ? c : c - times(a, b);
}

double epsilon_of(const Array& x) {
  return x.dtype() == DataType::Float64 ? std::numeric_limits<double>::epsilon()
                                        : std::numeric_limits<float>::epsilon();
}

Array largest_of(const Array& x, const Ints& axes) {
  return maximum(reduce(ScalarOp::Max, abs(x), axes, Keep::Axes), 0);
}

Scale scale_for_squares(const Array& largest) {
  const bool is_double = largest.dtype() == DataType::Float64;
  const double limit = std::ldexp(1.0, is_double ? 400 : 36);
  const double step = std::ldexp(1.0, is_double ? 600 : 84);
  const Array one = scalar(largest.builder(), 1, largest.dtype());
  const auto choice = [&](double if_huge) {
    return where(greater(largest, limit), if_huge,
                 where(less(largest, 1 / limit), 1 / if_huge, one));
  };
  return {choice(1 / step), choice(step)};
}

Arrays operation(std::string_view tag, ir::Settings settings, const Arrays& operands,
                 const std::function<Arrays(const Arrays&)>& definition) {
  ir::Builder& builder = operands.at(0).builder();
  const auto body = [&](const ir::Values& params) {
    return values_of(definition(arrays_of(builder, params)));
  };
  return arrays_of(builder, builder.composite({std::string(tag), std::move(settings)},
                                              values_of(operands), body));
}

Array held_constant(const Array& x) {
  return operation(ir::kStopGradient, {}, {x}, std::identity())[0];
}

}  // namespace minitvm::nn::linalg
