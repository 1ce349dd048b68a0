#include "backend/schedule/transforms/winograd_matrices.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/schedule/analysis.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// The coefficients, the constant first, of the polynomial with these roots.
Coefficients polynomial(const Coefficients& roots, size_t size) {
  Coefficients coefficients(size);
  coefficients[0] = 1;
  for (const double root : roots) {
    for (size_t i = size; i-- > 0;) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - (root * coefficients[i]);
    }
  }
  return coefficients;
}

/// Gives options[index].
Expr select_by(const Dim& index, const Exprs& options) {
  Expr chosen = options.back();
  for (int64_t i = std::ssize(options) - 1; i-- > 0;) {
    chosen = guard(at_most(index, i), options[i], chosen);
  }
  return chosen;
}

Expr weighted_sum(const Coefficients& weights, const Exprs& terms) {
  Expr sum;
  for (size_t i = terms.size(); i-- > 0;) {
    if (weights[i] == 0) continue;
    const Expr weight = float_literal(weights[i]);
    sum = sum ? kernel::apply(ScalarOp::MulAdd, {weight, terms[i], sum})
              : kernel::apply(ScalarOp::Mul, {weight, terms[i]});
  }
  return sum;
}

}  // namespace

WinogradMatrices::WinogradMatrices(const Tiling& tiling) : result(tiling.tile) {
  // Points that are spread evenly on a log scale round several times less than 0, ±1 and ±2.
  const std::map<int64_t, Coefficients> for_size{{1, {}},
                                                 {4, {0, 1, -1}},
                                                 {6, {0, 0.625, -0.625, 1.5, -1.5}},
                                                 {7, {0.4375, -0.4375, 1, -1, 2.25, -2.25}}};
  const Coefficients& points = for_size.at(tiling.points());
  const int64_t tile = tiling.tile;
  const Ints taps = sequence(0, tiling.piece());
  for (const double point : points) {
    Coefficients others = points;
    std::erase(others, point);
    double scale = 1;
    for (const double other : others) scale *= point - other;
    image.push_back(polynomial(others, points.size() + 1));
    filter.push_back(map_each(taps, [&](int64_t i) { return std::pow(point, i) / scale; }));
    for (int64_t i = 0; i < tile; ++i) result[i].push_back(std::pow(point, i));
  }
  image.push_back(polynomial(points, points.size() + 1));
  filter.push_back(map_each(taps, [&](int64_t i) { return i == taps.back() ? 1.0 : 0.0; }));
  for (int64_t i = 0; i < tile; ++i) result[i].push_back(i + 1 == tile ? 1 : 0);
}

CoefficientMatrix transposed(const CoefficientMatrix& matrix) {
  return map_each(sequence(0, matrix[0].size()), [&](int64_t column) {
    return map_each(matrix, [&](const Coefficients& row) { return row[column]; });
  });
}

Expr float_literal(double value) { return literal(Scalar::from_double(DataType::Float32, value)); }

Expr transformed(const CoefficientMatrix& matrix, const Dim& index, const VectorElement& term) {
  const Exprs terms = map_each(sequence(0, matrix[0].size()), term);
  return select_by(
      index, map_each(matrix, [&](const Coefficients& row) { return weighted_sum(row, terms); }));
}

Expr transformed_compactly(const CoefficientMatrix& matrix, const Dim& index,
                           const VectorElement& term) {
  Expr sum = float_literal(0);
  for (const int64_t i : sequence(0, matrix[0].size())) {
    const Exprs column =
        map_each(matrix, [&](const Coefficients& row) { return float_literal(row[i]); });
    sum = kernel::apply(ScalarOp::MulAdd, {select_by(index, column), term(i), sum});
  }
  return sum;
}

bool is_unchanged_by(const Expr& factor, const Substitution& values) {
  Dims dims = dims_of(factor);
  for (const Access& access : loads_of(factor)) append(dims, access.index);
  return substitute(dims, values) == dims;
}

int64_t winograd_panel(const Dim& channels) {
  const auto padded = [&](int64_t width) { return typical(ceildiv(channels, width) * width); };
  // A narrower panel is slower, and is chosen only if it saves an eighth of the work.
  int64_t width = 64;
  while (width > 16 && 7 * padded(width) >= 8 * padded(width / 2)) width /= 2;
  return width;
}

}  // namespace minitvm::schedule
