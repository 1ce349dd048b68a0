#include <cmath>

#include "graph/linalg/linalg.h"
#include "graph/linalg/matrix.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn::linalg {
namespace {

/// Gives the greatest or least of sizes, which are never negative. The greatest of none is 0.
Array extreme_size(const Array& sizes, const Ints& axes, bool is_greatest) {
  const Array found = reduce(is_greatest ? ScalarOp::Max : ScalarOp::Min, sizes, axes, Keep::Axes);
  return where(less(found, 0), 0, found);
}

}  // namespace

Array vector_norm(const Array& x, const Ints& axes, double p) {
  const auto total = [&](const Array& terms) { return sum(terms, axes, Keep::Axes); };
  if (std::isnan(p)) fail("the order of a norm cannot be NaN");
  if (p == 0) return total(cast(~equal(x, 0), x.dtype()));
  if (p == 1) return total(abs(x));
  const Array extreme = extreme_size(abs(x), axes, p > 0);
  if (std::isinf(p)) return extreme;
  if (p == 2) {
    const Scale scale = scale_for_squares(extreme);
    const Array scaled = x * scale.factor;
    return norm_from(total(scaled * scaled)) * scale.inverse;
  }
  // The norm is the same in any unit, so the unit needs no derivative.
  const Array is_usable = greater(extreme, 0) & less(extreme, double{INFINITY});
  const Array unit = held_constant(where(is_usable, extreme, 1));
  const Array powers = total(power(abs(x) / unit, p));
  return (p > 0 ? norm_from(powers, p) : power(powers, 1 / p)) * unit;
}

Array matrix_norm(const Array& a, double order) {
  const double kind = std::abs(order);
  if (kind != 1 && kind != 2 && !std::isinf(kind)) fail("a matrix has no norm of order {}", order);
  const Array sizes = kind == 2 ? svd(a).values : sum(abs(a), {kind == 1 ? -2 : -1});
  return squeeze(extreme_size(sizes, {-1}, order > 0), {-1});
}

}  // namespace minitvm::nn::linalg
