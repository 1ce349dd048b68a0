#include "graph/nn/reduction.h"

#include <limits>

#include "graph/nn/math.h"
#include "graph/nn/movement.h"

namespace minitvm::nn {

Array reduce(ScalarOp combiner, const Array& x, const Ints& axes, Keep keep) {
  if (axes.empty()) return x;
  const ir::Reduce op{combiner, x.axes(axes), widened(x.dtype())};
  const Array result = cast(emit(op, {x}), x.dtype());
  return keep == Keep::Axes ? unsqueeze(result, op.axes) : result;
}

Array reduce_all(ScalarOp combiner, const Array& x) {
  return reduce(combiner, x, sequence(0, x.rank()));
}

Array mean(const Array& x, const Ints& axes, Keep keep) {
  // The sum of integers may overflow where their mean does not.
  const bool is_short = is_integer(x.dtype()) && size_of(x.dtype()) < 8;
  const Array total = sum(is_short ? cast(x, DataType::Int64) : widen(x), axes, keep);
  return cast(total / product(pick(x.shape(), x.axes(axes))), x.dtype());
}

Array log_sum_exp(const Array& x, const Ints& axes, Keep keep) {
  return float_composite({"log_sum_exp", {{"axes", x.axes(axes)}}}, x, [&](const Array& x) {
    // Taking an infinite maximum from itself would give NaN.
    const Array top = reduce(ScalarOp::Max, x, axes, Keep::Axes);
    const Array shift = where(less(abs(top), std::numeric_limits<double>::infinity()), top, 0);
    const Array result = log(sum(exp(x - shift), axes, Keep::Axes)) + shift;
    return keep == Keep::Axes ? result : squeeze(result, axes);
  });
}

Array cumsum(const Array& x, int64_t axis) {
  return cast(emit(ir::CumSum{x.axis(axis)}, {widen(x)}), x.dtype());
}

Array arg_extreme(ScalarOp combiner, const Array& x, int64_t axis, Tie tie) {
  const Dim& extent = x.extent(axis);
  x.builder().require({at_most(1, extent), "an empty axis has no extreme"});
  const ir::Composite op{combiner == ScalarOp::Max ? "argmax" : "argmin",
                         {{"axis", x.axis(axis)}, {"last", int64_t{tie == Tie::Last}}}};
  return composite(op, {x}, [&](const Arrays& params) {
    const Array& x = params[0];
    Array found = equal(x, reduce(combiner, x, {axis}, Keep::Axes));
    if (is_float(x.dtype())) found = found | is_nan(x);
    const Array position = along(iota(x.builder(), extent), axis, x.rank());
    return tie == Tie::First ? reduce(ScalarOp::Min, where(found, position, extent), {axis})
                             : reduce(ScalarOp::Max, where(found, position, -1), {axis});
  });
}

}  // namespace minitvm::nn
