#pragma once

// The vocabulary of the algorithms. Every array is a batch of matrices in its last two axes, so a
// row is 1 by n, a column is n by 1, and one number for each matrix is 1 by 1.

#include <functional>
#include <string_view>

#include "graph/nn/array.h"

namespace minitvm::nn::linalg {

inline const Dim& height(const Array& a) { return a.extent(-2); }
inline const Dim& width(const Array& a) { return a.extent(-1); }
Dims batch_of(const Array& a);

/// Whether an extent is fixed, and so small that work along it is written out step by step.
bool is_tiny(const Dim& extent);

// ---- Checking operands

/// Gives the matrix with one name for both its extents. The run fails unless they are equal.
Array as_square(const Array& a);
/// Gives the operands of a solver with their batches broadcast. The last is the right-hand side,
/// which must have as many rows as the first.
Arrays as_system(Arrays operands);

// ---- Making and rearranging

/// These give matrices of the same batch and type as `like`.
Array zero_matrix(const Array& like, const Dim& rows, const Dim& columns);
Array identity(const Array& like, const Dim& rows, const Dim& columns);

/// These give each element's row or column, in a shape that broadcasts to that of `a`.
Array row_numbers(const Array& a);
Array column_numbers(const Array& a);

Array transposed(const Array& a);
Array symmetrized(const Array& a);
/// These keep the diagonal too, unless they are `strict`, and have zeros elsewhere.
Array lower_part(const Array& a, bool strict = false);
Array upper_part(const Array& a, bool strict = false);
/// Gives the diagonal of a square matrix as a column.
Array diagonal_of(const Array& a);
Array diagonal_matrix(const Array& column);

/// Consecutive rows or columns.
struct Span {
  Dim start;
  Dim size;

  Dim end() const { return start + size; }
};

Array rows_of(const Array& a, const Span& rows);
Array columns_of(const Array& a, const Span& columns);
Array block_of(const Array& a, const Span& rows, const Span& columns);
/// This is `block_of` for a factor of a product whose result is then written into `a`.
Array factor_of(const Array& a, const Span& rows, const Span& columns);
Array with_block(const Array& a, const Array& block, const Dim& row, const Dim& column);
/// Adds zeros at the bottom and the right, or cuts elements off there.
Array resized(const Array& a, const Dim& rows, const Dim& columns);

// ---- Permuting. Positions are a column of int64 for each matrix.

Array rows_at(const Array& a, const Array& positions);
Array with_rows_at(const Array& a, const Array& positions, const Array& rows);
/// These two take a row of positions.
Array columns_at(const Array& a, const Array& positions);
Array with_columns_at(const Array& a, const Array& positions, const Array& columns);
Array with_rows_swapped(const Array& a, const Dim& row, const Array& position);
Array inverse_order(const Array& order);
/// Gives the place that each element of a column would have in ascending order. Equal elements keep
/// their order. All pairs are compared, which costs little beside a factorization.
Array ranks_of(const Array& column);

// ---- Arithmetic

Array times(const Array& a, const Array& b);
/// Gives c - a b.
Array minus_product(const Array& c, const Array& a, const Array& b);

double epsilon_of(const Array& x);
/// Gives the largest absolute value over the axes, which stay, or 0 if there are no elements.
Array largest_of(const Array& x, const Ints& axes = {-2, -1});

/// A power of two, by which numbers can be multiplied without rounding.
struct Scale {
  Array factor;
  Array inverse;
};

/// Gives a scale at which the squares of numbers that matter beside `largest` neither overflow nor
/// underflow. It is 1 if they do not as they are.
Scale scale_for_squares(const Array& largest);

// ---- Composites

Arrays operation(std::string_view tag, ir::Settings settings, const Arrays& operands,
                 const std::function<Arrays(const Arrays&)>& definition);
Array held_constant(const Array& x);

}  // namespace minitvm::nn::linalg
