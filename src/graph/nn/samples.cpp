#include "graph/nn/samples.h"

#include "graph/ir/infer.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "graph/nn/searching.h"
#include "support/base/error.h"

namespace minitvm::nn {

Array interpolate_linearly(const Array& x, const Array& xs, const Array& ys) {
  if (xs.rank() != 1 || ys.rank() != 1) fail("the points to interpolate must be two vectors");
  const Dim& count = xs.extent(0);
  x.builder().require(
      ir::equal_extents(xs.shape(), ys.shape(), "the points have {} places and {} values"));
  x.builder().require({at_most(1, count), "there is no point to interpolate"});
  return float_composite({"interpolate"}, {x, xs, ys}, [&](const Arrays& params) {
    const Array &x = params[0], &xs = params[1], &ys = params[2];
    const Array right = minimum(maximum(search_sorted(xs, x, true), 1), count - 1);
    const Array left = maximum(right - 1, 0);
    const Array x0 = gather(xs, {left}), x1 = gather(xs, {right});
    const Array y0 = gather(ys, {left}), y1 = gather(ys, {right});
    const Array is_before = less(x, x0);
    const Array is_level = is_before | greater(x, x1) | equal(x0, x1);
    const Array fraction = where(is_level, 0, x - x0) / where(is_level, 1, x1 - x0);
    // Measuring from the nearer point makes the result exact at both.
    const Array rise = y1 - y0;
    const Array between =
        where(less(fraction, 0.5), y0 + fraction * rise, y1 - (1 - fraction) * rise);
    return where(is_level, where(is_before, y0, y1), between);
  });
}

Array convolve(const Array& a, const Array& b, const Dim& first, const Dim& count) {
  // The work is in proportion to the length of b, so that should be the shorter one.
  if (estimate(a.extent(0)) < estimate(b.extent(0))) return convolve(b, a, first, count);
  ir::Builder& builder = a.builder();
  const Dim& taps = b.extent(0);
  const auto windows = [&] {
    if (const auto size = taps.as_constant()) {
      const Array padded =
          pad(a, 0, taps - 1 - first, first + count - a.extent(0), scalar(builder, 0, a.dtype()));
      return emit(ir::Window{{0}, {*size}, {1}, {1}}, {padded});
    }
    return gather(a,
                  {along(iota(builder, count), 0, 2) + iota(builder, taps) + (first - taps + 1)});
  };
  return cast(sum(widen(windows()) * widen(flip(b, {0})), {1}), a.dtype());
}

}  // namespace minitvm::nn
