#include "graph/ir/infer.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using nn::Array;
using nn::emit;

namespace {

Array zero(const Array& like) {
  return nn::scalar(like.builder(), Scalar::from_int(like.dtype(), 0));
}

/// The transposes of the operations that are linear in operand i.
struct Transposer {
  const Site& site;
  size_t i;
  const Array& g;
  const Dims& shape = site.shape(i);

  Array zeros(const Dims& extents) const { return nn::broadcast_to(zero(g), extents); }

  Array operator()(const auto& /*op*/) const {
    internal_error(name_of(site.op) + " is not linear");
  }
  Array operator()(const ir::Cast& /*op*/) const { return g; }
  Array operator()(const ir::Reshape& /*op*/) const { return nn::reshape(g, shape); }

  Array operator()(const ir::Transpose& op) const {
    return nn::transpose(g, inverse_permutation(op.order));
  }

  Array operator()(const ir::Broadcast& op) const {
    const size_t added = op.shape.size() - shape.size();
    Dims split = part(op.shape, 0, added);
    Ints repeats = sequence(0, added);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim& wide = op.shape[added + axis];
      if (shape[axis] != wide) {
        // A symbolic extent may turn out to be 1 or the full extent. Either way the result holds a
        // whole number of copies of the operand, which are summed.
        repeats.push_back(std::ssize(split));
        split.push_back(floordiv(wide, max(shape[axis], 1)));
      }
      if (shape[axis] != 1 || wide == 1) split.push_back(shape[axis]);
    }
    return nn::reshape(nn::sum(nn::reshape(g, split), repeats), shape);
  }

  Array operator()(const ir::Slice& op) const {
    ir::Pad pad;
    Ints backwards;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t step = op.steps[axis];
      if (step < 0) backwards.push_back(static_cast<int64_t>(axis));
      const Dim low = op.starts[axis] + (op.sizes[axis] - 1) * std::min<int64_t>(step, 0);
      pad.low.push_back(low);
      pad.high.push_back(shape[axis] - ir::padded_extent(op.sizes[axis], low, 0, std::abs(step)));
      pad.dilations.push_back(std::abs(step));
    }
    return emit(pad, {nn::flip(g, backwards), zero(g)});
  }

  Array operator()(const ir::Pad& op) const {
    if (i == 0) return unpad(g, op, shape);
    const auto flag = [&](int value) { return Scalar::from_int(DataType::Bool, value); };
    const Array is_fill = emit(
        op, {nn::full(site.builder, site.shape(0), flag(0)), nn::scalar(site.builder, flag(1))});
    return nn::reduce_all(ScalarOp::Add, where(is_fill, g, 0));
  }

  Array operator()(const ir::Concat& op) const {
    Dim start;
    for (size_t earlier = 0; earlier < i; ++earlier) start += site.shape(earlier)[op.axis];
    return nn::slice(g, op.axis, start, shape[op.axis]);
  }

  Array operator()(const ir::UpdateSlice& op) const {
    if (i == 0) return emit(op, {g, zeros(site.shape(1))});
    return emit(ir::Slice{op.starts, shape, Ints(shape.size(), 1)}, {g});
  }

  Array operator()(const ir::Window& op) const {
    return emit(ir::Unwindow{op.axes, pick(shape, op.axes), op.strides, op.dilations}, {g});
  }

  Array operator()(const ir::Unwindow& op) const {
    const auto sizes = as_constants(part(shape, g.rank()));
    if (!sizes) fail("unwindow can be differentiated only if the size of its windows is fixed");
    return emit(ir::Window{op.axes, *sizes, op.strides, op.dilations}, {g});
  }

  Array operator()(const ir::Gather& /*op*/) const {
    return nn::scatter(zeros(shape), indices_of(site), g, ScalarOp::Add);
  }

  Array operator()(const ir::Scatter& op) const {
    const nn::Arrays indices = indices_of(site);
    if (i == 0) return op.combiner ? g : nn::scatter(g, indices, zeros(site.shape(1)));
    const Array taken = nn::gather(g, indices);
    const Dims& grid = indices[0].shape();
    if (op.combiner || product(grid) == 1) return taken;
    // If several updates go to one place, only the last one affects the result.
    const Array turn = nn::reshape(nn::iota(site.builder, product(grid)), grid);
    const Array places = nn::broadcast_to(zero(turn), part(g.shape(), 0, indices.size()));
    const Array is_last = equal(nn::gather(nn::scatter(places, indices, turn), indices), turn);
    return where(nn::unsqueeze(is_last, sequence(grid.size(), shape.size())), taken, 0);
  }

  Array operator()(const ir::Reduce& op) const {
    return nn::broadcast_to(nn::unsqueeze(g, op.axes), shape);
  }

  Array operator()(const ir::CumSum& op) const {
    return nn::flip(emit(op, {nn::flip(g, {op.axis})}), {op.axis});
  }

  Array operator()(const ir::Contract& op) const {
    const Array other = site.operand(1 - i);
    const int64_t rows = std::ssize(site.shape(0)) - op.batch - op.depth;
    const int64_t columns = std::ssize(site.shape(1)) - op.batch - op.depth;
    const size_t middle = op.batch + (i == 0 ? op.depth : rows);
    const Array swapped =
        nn::transpose(other, joined(joined(sequence(0, op.batch), sequence(middle, other.rank())),
                                    sequence(op.batch, middle)));
    return i == 0 ? emit(ir::Contract{op.batch, columns, op.accumulator}, {g, swapped})
                  : emit(ir::Contract{op.batch, rows, op.accumulator}, {swapped, g});
  }

  Array operator()(const ir::Conv& op) const { return transpose_conv(site, op, i, g); }
};

}  // namespace

Array transpose(const Site& site, size_t i, const Array& g) {
  return std::visit(Transposer{site, i, g}, site.op);
}

Array unpad(const Array& g, const ir::Pad& op, const Dims& shape) {
  const auto negated = [](const Dims& dims) {
    return map_each(dims, [](const Dim& d) { return -d; });
  };
  const Array spread = nn::pad(g, negated(op.low), negated(op.high), zero(g));
  return emit(ir::Slice{Dims(shape.size(), 0), shape, op.dilations}, {spread});
}

}  // namespace minitvm::autodiff
