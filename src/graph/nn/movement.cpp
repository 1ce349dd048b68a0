#include "graph/nn/movement.h"

#include "graph/nn/broadcast.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

/// Repeats along a new axis at `place`, and merges that with its neighbour into `axis`.
Array stretch(const Array& x, int64_t axis, int64_t place, const Dim& times) {
  if (times == 1) return x;
  const Array single = unsqueeze(x, {place});
  Dims copies = single.shape();
  copies[place] = times;
  Dims shape = x.shape();
  shape[axis] *= times;
  return reshape(broadcast_to(single, copies), shape);
}

}  // namespace

Array reshape(const Array& x, const Dims& shape) {
  return x.shape() == shape ? x : emit(ir::Reshape{shape}, {x});
}

Array unsqueeze(const Array& x, const Ints& axes) {
  Dims shape(x.rank() + axes.size(), 1);
  const Ints kept = complement(wrap_axes(axes, shape.size()), shape.size());
  for (size_t i = 0; i < kept.size(); ++i) shape[kept[i]] = x.shape()[i];
  return reshape(x, shape);
}

Array squeeze(const Array& x, const Ints& axes) {
  for (const int64_t axis : axes) {
    const Dim& extent = x.extent(axis);
    x.builder().require({equal(extent, 1), "cannot squeeze an axis of {}", {extent}});
  }
  return reshape(x, pick(x.shape(), complement(x.axes(axes), x.rank())));
}

Array along(const Array& vector, int64_t axis, size_t rank) {
  if (vector.rank() != 1) fail("expected a vector, not {}", to_string(vector.type()));
  return reshape(vector, joined(vector.shape(), Dims(rank - 1 - wrap_axis(axis, rank), 1)));
}

Array transpose(const Array& x, const Ints& order) {
  return order == sequence(0, x.rank()) ? x : emit(ir::Transpose{order}, {x});
}

Array move_axis(const Array& x, int64_t from, int64_t to) {
  Ints order = complement({x.axis(from)}, x.rank());
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Array slice(const Array& x, int64_t axis, const Dim& start, const Dim& size, int64_t step) {
  axis = x.axis(axis);
  if (start == 0 && size == x.extent(axis) && step == 1) return x;
  ir::Slice op{Dims(x.rank(), 0), x.shape(), Ints(x.rank(), 1)};
  op.starts[axis] = start;
  op.sizes[axis] = size;
  op.steps[axis] = step;
  return emit(op, {x});
}

Array select(const Array& x, int64_t axis, const Dim& index) {
  return squeeze(slice(x, axis, index, 1), {axis});
}

Array flip(const Array& x, const Ints& axes) {
  Array result = x;
  for (const int64_t axis : axes) {
    const Dim& extent = x.extent(axis);
    if (extent != 1) result = slice(result, axis, extent - 1, extent, -1);
  }
  return result;
}

Array concat(const Arrays& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  axis = parts[0].axis(axis);
  // One kernel reads all the operands, and its gradient takes time quadratic in their number.
  constexpr size_t kMostOperands = 64;
  if (parts.size() <= kMostOperands) {
    return parts.size() == 1 ? parts[0] : emit(ir::Concat{axis}, parts);
  }
  Arrays groups;
  for (size_t first = 0; first < parts.size(); first += kMostOperands) {
    groups.push_back(concat(part(parts, first, first + kMostOperands), axis));
  }
  return concat(groups, axis);
}

Array stack(const Arrays& parts, int64_t axis) {
  return concat(map_each(parts, [&](const Array& part) { return unsqueeze(part, {axis}); }), axis);
}

Array pad(const Array& x, const Dims& low, const Dims& high, const Array& fill) {
  const Dims none(x.rank(), 0);
  if (low == none && high == none) return x;
  return emit(ir::Pad{low, high, Ints(x.rank(), 1)}, {x, fill});
}

Array pad(const Array& x, int64_t axis, const Dim& low, const Dim& high, const Array& fill) {
  Dims lows(x.rank(), 0);
  Dims highs(x.rank(), 0);
  lows[x.axis(axis)] = low;
  highs[x.axis(axis)] = high;
  return pad(x, lows, highs, fill);
}

Array tile(const Array& x, const Dims& repeats) {
  if (repeats.size() != x.rank()) fail("{} repeats for {} axes", repeats.size(), x.rank());
  Array result = x;
  for (const int64_t axis : sequence(0, x.rank())) {
    result = stretch(result, axis, axis, repeats[axis]);
  }
  return result;
}

Array repeat(const Array& x, int64_t axis, const Dim& times) {
  return stretch(x, x.axis(axis), x.axis(axis) + 1, times);
}

}  // namespace minitvm::nn
