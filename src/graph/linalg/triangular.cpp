// Forward and back substitution, by panels of rows. One product takes the rows that are already
// known out of a panel, which leaves a small triangular system. No block is ever inverted, since
// that would not be backward stable.

#include "graph/linalg/linalg.h"
#include "graph/linalg/steps.h"

namespace minitvm::nn::linalg {
namespace {

Array substituted(const Array& t, const Array& b, Triangle triangle) {
  const Dim& n = height(t);
  const Span all{0, width(b)};
  const auto step = [&](const Span& panel, const Arrays& state) -> Arrays {
    const Array& x = state[0];
    const Span rows = triangle.is_lower ? panel : Span{n - panel.end(), panel.size};
    const Span known{triangle.is_lower ? 0 : rows.end(), panel.start};
    Array rest =
        minus_product(rows_of(b, rows), block_of(t, rows, known), factor_of(x, known, all));
    if (rows.size != 1) {
      rest = substituted(block_of(t, rows, rows), rest, triangle);
    } else if (!triangle.is_unit) {
      rest = rest / block_of(t, rows, rows);
    }
    return {with_block(x, rest, rows.start, 0)};
  };
  return for_panels(n, panel_size(n), {zero_matrix(b, n, width(b))}, step)[0];
}

}  // namespace

Array solve_triangular(const Array& t, const Array& b, Triangle triangle) {
  const ir::Settings settings{{"lower", int64_t{triangle.is_lower}},
                              {"unit", int64_t{triangle.is_unit}}};
  return operation(kSolveTriangular, settings, as_system({as_square(t), b}),
                   [&](const Arrays& x) { return Arrays{substituted(x[0], x[1], triangle)}; })[0];
}

}  // namespace minitvm::nn::linalg
