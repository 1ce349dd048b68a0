#include <algorithm>

#include "graph/ir/infer.h"
#include "onnx/export/operations.h"

namespace minitvm::onnx {
namespace {

/// Adds elements at the ends of each axis.
Wire grown(Writer& w, Wire x, const Name& fill, const Dims& low, const Dims& high) {
  const Dims amounts = joined(low, high);
  if (amounts == Dims(amounts.size(), 0)) return x;
  x.name = w.add("Pad", {x.name, w.sizes(amounts), fill});
  for (size_t i = 0; i < low.size(); ++i) x.shape[i] += low[i] + high[i];
  return x;
}

/// Puts `step - 1` fills after each element along an axis.
Wire spread(Writer& w, const Wire& x, const Name& fill, size_t axis, int64_t step) {
  if (step == 1) return x;
  const Dims rows{product(part(x.shape, 0, axis + 1)), 1, product(part(x.shape, axis + 1))};
  Dims shape = x.shape;
  shape[axis] *= step;
  return reshape(w, grown(w, reshape(w, x, rows), fill, {0, 0, 0}, {0, step - 1, 0}), shape);
}

}  // namespace

Wire iota(Writer& w, const Dim& extent) {
  return {w.add("Range", {w.size(0), w.size(extent), w.size(1)}), DataType::Int64, {extent}};
}

Wire zeros(Writer& w, DataType dtype, const Dims& shape) {
  return expand(w, {w.number(dtype, 0), dtype}, shape);
}

Wire reshape(Writer& w, const Wire& x, const Dims& shape) {
  if (x.shape == shape) return x;
  return {w.add("Reshape", {x.name, w.sizes(shape)}, {{"allowzero", 1}}), x.dtype, shape};
}

Wire transpose(Writer& w, const Wire& x, const Ints& order) {
  if (std::ranges::is_sorted(order)) return x;
  return {w.add("Transpose", {x.name}, {{"perm", order}}), x.dtype, pick(x.shape, order)};
}

Wire expand(Writer& w, const Wire& x, const Dims& shape) {
  if (x.shape == shape) return x;
  // ONNX Runtime's optimizer drops an Expand from 1 to 0.
  if (contains(shape, Dim(0))) {
    return reshape(w, {w.constant(Tensor(carrier(x.dtype), {0})), x.dtype, {0}}, shape);
  }
  return {w.add("Expand", {x.name, w.sizes(shape)}), x.dtype, shape};
}

Wire flip(Writer& w, const Wire& x, const Ints& axes) {
  if (axes.empty()) return x;
  const Name minus_one = w.integers(Ints(axes.size(), -1));
  const Name ends = w.integers(Ints(axes.size(), INT64_MIN));
  return {w.add("Slice", {x.name, minus_one, ends, w.integers(axes), minus_one}), x.dtype, x.shape};
}

/// Always forwards, and then flipped: a backward slice may end at -1, which ONNX reads as the last
/// element.
Wire slice(Writer& w, const Wire& x, const ir::Slice& op) {
  Ints axes;
  Ints flipped;
  Dims starts;
  Dims ends;
  Ints steps;
  for (const int64_t i : sequence(0, x.shape.size())) {
    const int64_t step = always(at_most(op.sizes[i], 1)) ? 1 : op.steps[i];
    const Dim start = op.starts[i] + (op.sizes[i] - 1) * std::min<int64_t>(step, 0);
    if (step < 0) flipped.push_back(i);
    if (start == 0 && op.sizes[i] == x.shape[i]) continue;
    axes.push_back(i);
    starts.push_back(start);
    steps.push_back(std::abs(step));
    ends.push_back(start + op.sizes[i] * steps.back());
  }
  if (axes.empty()) return flip(w, x, flipped);
  const Names inputs{x.name, w.sizes(starts), w.sizes(ends), w.integers(axes), w.integers(steps)};
  return flip(w, {w.add("Slice", inputs), x.dtype, op.sizes}, flipped);
}

Wire slice(Writer& w, const Wire& x, int64_t axis, const Dim& start, const Dim& size) {
  ir::Slice op{Dims(x.shape.size(), 0), x.shape, Ints(x.shape.size(), 1)};
  op.starts[axis] = start;
  op.sizes[axis] = size;
  return slice(w, x, op);
}

Wire pad(Writer& w, Wire x, const Name& fill, const ir::Pad& op) {
  ir::Slice kept{.steps = Ints(x.shape.size(), 1)};
  Dims low;
  Dims high;
  for (size_t i = 0; i < op.low.size(); ++i) {
    kept.starts.push_back(max(-op.low[i], 0));
    kept.sizes.push_back(ir::padded_extent(x.shape[i], op.low[i], op.high[i], op.dilations[i]));
    x = spread(w, x, fill, i, op.dilations[i]);
    low.push_back(max(op.low[i], 0));
    high.push_back(max(kept.sizes[i] - op.low[i] - x.shape[i], 0));
  }
  return slice(w, grown(w, x, fill, low, high), kept);
}

Wire concat(Writer& w, const Wires& parts, int64_t axis) {
  Wire whole = parts[0];
  Names names;
  whole.shape[axis] = 0;
  for (const Wire& next : parts) {
    if (next.shape[axis] != 0) names.push_back(next.name);
    whole.shape[axis] += next.shape[axis];
  }
  if (names.size() == 1) whole.name = names[0];
  if (names.size() > 1) whole.name = w.add("Concat", names, {{"axis", axis}});
  return whole;
}

Wire update_slice(Writer& w, const Wire& x, const Wire& update, const Dims& starts) {
  const int64_t axis = std::ranges::mismatch(x.shape, update.shape).in1 - x.shape.begin();
  if (axis == std::ssize(x.shape)) return update;
  const Dim& start = starts[axis];
  const Dim end = start + update.shape[axis];
  const bool is_last = part(x.shape, axis + 1) == part(update.shape, axis + 1);
  const Wire middle =
      is_last ? update : update_slice(w, slice(w, x, axis, start, end - start), update, starts);
  return concat(
      w, {slice(w, x, axis, 0, start), middle, slice(w, x, axis, end, x.shape[axis] - end)}, axis);
}

}  // namespace minitvm::onnx
