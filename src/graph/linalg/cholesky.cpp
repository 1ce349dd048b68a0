// The left-looking Cholesky factorization. It makes the upper factor, whose rows lie in one piece,
// a panel of rows at a time. One product takes all the earlier rows out of a panel, and the panel
// is then factored in the same way, row by row.

#include <cmath>

#include "graph/linalg/linalg.h"
#include "graph/linalg/steps.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

/// Turns the first rows of a symmetric matrix into those of its upper factor. What is left below
/// the diagonal has no meaning.
Array upper_factor(const Array& a) {
  const auto step = [&](const Span& rows, const Arrays& state) -> Arrays {
    const Array& u = state[0];
    const Span done{0, rows.start};
    const Span right{rows.start, width(a) - rows.start};
    const Array rest = minus_product(block_of(u, rows, right), transposed(block_of(u, done, rows)),
                                     factor_of(u, done, right));
    if (rows.size != 1) return {with_block(u, upper_factor(rest), rows.start, rows.start)};
    const Array root = sqrt(columns_of(rest, {0, 1}));
    const Array row = where(equal(column_numbers(rest), 0), root, rest / root);
    return {with_block(u, row, rows.start, rows.start)};
  };
  return for_panels(height(a), panel_size(height(a)), {a}, step)[0];
}

}  // namespace

Array cholesky(const Array& a) {
  return operation(kCholesky, {}, {as_square(a)}, [](const Arrays& x) {
    const Array u = upper_factor(x[0]);
    // A pivot that is not positive spoils all the later ones, so the last tells of them all.
    const Dim count = min(height(u), 1);
    const Span last{height(u) - count, count};
    const Array pivot = sum(block_of(u, last, last), {-2, -1}, Keep::Axes);
    return Arrays{lower_part(where(greater(pivot, 0), transposed(u), double{NAN}))};
  })[0];
}

}  // namespace minitvm::nn::linalg
