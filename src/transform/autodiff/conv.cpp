// The two transposes of a convolution. Neither multiplies zeros that a stride would insert, since
// the optimizer computes a convolution of a dilated input in phases.

#include <algorithm>

#include "graph/ir/infer.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using nn::Array;
using nn::emit;
using nn::reshape;

namespace {

struct Geometry {
  Geometry(const ir::Conv& conv, Dims input, const Dims& filter)
      : op(conv),
        input(std::move(input)),
        rank(conv.strides.size()),
        window(part(filter, 0, rank)),
        ins(filter[rank]),
        outs(floordiv(filter.back(), conv.groups)),
        pad{joined(joined({0}, conv.low), {0}), joined(joined({0}, conv.high), {0}),
            joined(joined({1}, conv.input_dilations), {1})} {}

  Dim padded(size_t axis) const {
    return ir::padded_extent(input[axis + 1], op.low[axis], op.high[axis],
                             op.input_dilations[axis]);
  }

  const ir::Conv& op;
  Dims input;
  size_t rank;
  Dims window;
  /// Channels in each group.
  Dim ins;
  Dim outs;
  ir::Pad pad;
};

/// The convolution that takes the cotangent, dilated by the strides, to the input's gradient.
ir::Conv adjoint(const Geometry& of, const Array& g) {
  const ir::Conv& op = of.op;
  ir::Conv back{op.input_dilations, op.dilations, op.strides, {}, {}, op.groups, op.accumulator};
  for (size_t i = 0; i < of.rank; ++i) {
    const Dim reach = (of.window[i] - 1) * op.dilations[i];
    const Dim spread = ir::padded_extent(g.shape()[i + 1], 0, 0, op.strides[i]);
    back.low.push_back(reach - op.low[i]);
    back.high.push_back(of.padded(i) - op.high[i] - spread);
  }
  return back;
}

/// Makes the adjoint's filter, by flipping the window and swapping the channels of each group.
/// Doing that twice gives the filter again.
Array turned(const Array& filter, int64_t groups) {
  const auto rank = static_cast<int64_t>(filter.rank()) - 2;
  const Dims window = part(filter.shape(), 0, rank);
  const Dim& ins = filter.extent(-2);
  const Dim outs = floordiv(filter.extent(-1), groups);
  const Array grouped =
      reshape(nn::flip(filter, sequence(0, rank)), joined(window, {ins, groups, outs}));
  return reshape(nn::transpose(grouped, joined(sequence(0, rank), {rank + 2, rank + 1, rank})),
                 joined(window, {outs, ins * groups}));
}

Array by_convolving(const Geometry& of, const Array& filter, const Array& g) {
  return emit(adjoint(of, g), {g, turned(filter, of.op.groups)});
}

/// The input's gradient by col2im: a product gives each output's contribution to every point of its
/// window, and the contributions to each point are then added up.
Array by_col2im(const Geometry& of, const Array& filter, const Array& g) {
  const Array contributions =
      emit(ir::Contract{0, 1, of.op.accumulator}, {g, nn::move_axis(filter, -1, 0)});
  const Array windows = nn::move_axis(contributions, -1, static_cast<int64_t>(of.rank) + 1);
  const Dims padded = map_each(sequence(0, of.rank), [&](int64_t axis) { return of.padded(axis); });
  const ir::Unwindow op{sequence(1, of.rank + 1), padded, of.op.strides, of.op.dilations};
  return unpad(emit(op, {windows}), of.pad, of.input);
}

Array filter_gradient(const Geometry& of, const Array& x, const Array& g) {
  const ir::Conv& op = of.op;
  const auto sizes = as_constants(of.window);
  if (!sizes) fail("a convolution can be differentiated by its filter only if its window is fixed");
  const Array zero = nn::scalar(x.builder(), Scalar::from_int(x.dtype(), 0));
  const size_t points = of.rank + 1;  // the batch and spatial axes, which are summed over
  const auto grouped = [&](const Array& all, const Dim& each) {
    return op.groups == 1 ? all
                          : reshape(all, joined(part(all.shape(), 0, points), {op.groups, each}));
  };
  // [points..., groups, ins, window...], without the groups if there is one.
  const Array windows = emit(ir::Window{sequence(1, points), *sizes, op.strides, op.dilations},
                             {grouped(emit(of.pad, {x, zero}), of.ins)});
  const size_t channel = op.groups == 1 ? points : points + 1;
  const Ints group = sequence(points, channel);
  const Ints summed = sequence(0, points);
  const Ints rows = joined(sequence(channel + 1, windows.rank()), {static_cast<int64_t>(channel)});
  const Dims shape = joined(of.window, {of.ins, g.extent(-1)});
  if (op.groups > 1 && of.ins == 1 && of.outs == 1) {
    // A depthwise convolution is summed elementwise, so that it vectorizes across the groups.
    const Array terms =
        nn::cast(nn::transpose(windows, joined(joined(summed, rows), group)), op.accumulator) *
        nn::unsqueeze(nn::cast(g, op.accumulator), sequence(points, points + rows.size()));
    return reshape(nn::sum(terms, summed), shape);
  }
  const Array left = nn::transpose(windows, joined(joined(group, rows), summed));
  const Array right = nn::transpose(grouped(g, of.outs),
                                    joined(joined(group, summed), {static_cast<int64_t>(channel)}));
  const Array sums =
      emit(ir::Contract{std::ssize(group), std::ssize(summed), op.accumulator}, {left, right});
  return group.empty() ? sums : reshape(nn::move_axis(sums, 0, -2), shape);
}

}  // namespace

Array transpose_conv(const Site& site, const ir::Conv& op, size_t i, const Array& g) {
  const Geometry geometry(op, site.shape(0), site.shape(1));
  const Ints ones(geometry.rank, 1);
  if (i == 1 && op.input_dilations != ones && op.strides == ones) {
    // The windows of a dilated input are mostly zeros. The adjoint has strides instead, and its
    // filter has the same gradient.
    const ir::Conv back = adjoint(geometry, g);
    const Dims filter = joined(geometry.window, {geometry.outs, geometry.input.back()});
    const Array x = nn::cast(site.operand(0), g.dtype());
    return turned(filter_gradient({back, g.shape(), filter}, g, x), op.groups);
  }
  if (i == 1) return filter_gradient(geometry, site.operand(0), g);
  const bool uses_col2im =
      op.groups == 1 && as_constants(geometry.window) &&
      std::ranges::any_of(op.strides, [](int64_t stride) { return stride > 1; });
  return (uses_col2im ? by_col2im : by_convolving)(geometry, site.operand(1), g);
}

}  // namespace minitvm::autodiff
