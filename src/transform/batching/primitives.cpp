// The batching rule of each operation on tensors.

#include "transform/batching/primitives.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"

namespace minitvm::batching {

using namespace nn;

namespace {

Ints shifted(const Ints& axes) {
  return map_each(axes, [](int64_t axis) { return axis + 1; });
}

/// Joins an axis with the one after it.
Array merge_axes(const Array& x, int64_t axis) {
  const Dims& shape = x.shape();
  return reshape(x, joined(joined(part(shape, 0, axis), {shape[axis] * shape[axis + 1]}),
                           part(shape, axis + 2)));
}

Array split_last_axis(const Array& x, const Dims& parts) {
  return reshape(x, joined(part(x.shape(), 0, x.rank() - 1), parts));
}

class Rules {
 public:
  Rules(ir::Builder& builder, const Batch& operands, const Dim& size)
      : builder_(builder), operands_(operands), size_(size) {}

  Array operator()(const ir::Map& op) const { return emit(op, all_batched()); }
  Array operator()(const ir::Cast& op) const { return emit(op, all_batched()); }
  Array operator()(const ir::Concat& op) const {
    return emit(ir::Concat{op.axis + 1}, all_batched());
  }
  Array operator()(const ir::CumSum& op) const { return emit(ir::CumSum{op.axis + 1}, {given(0)}); }

  Array operator()(const ir::Reshape& op) const {
    return emit(ir::Reshape{joined({size_}, op.shape)}, {given(0)});
  }

  Array operator()(const ir::Transpose& op) const {
    return transpose(given(0), joined({0}, shifted(op.order)));
  }

  Array operator()(const ir::Broadcast& op) const {
    const Array x = unsqueeze(given(0), sequence(1, op.shape.size() + 2 - given(0).rank()));
    return broadcast_to(x, joined({size_}, op.shape));
  }

  Array operator()(const ir::Slice& op) const {
    return emit(ir::Slice{joined({0}, op.starts), joined({size_}, op.sizes), joined({1}, op.steps)},
                {given(0)});
  }

  Array operator()(const ir::Pad& op) const {
    const ir::Pad wider{joined({0}, op.low), joined({0}, op.high), joined({1}, op.dilations)};
    const Array x = batched(0);
    if (!is_batched(1)) return emit(wider, {x, given(1)});
    const auto flag = [&](bool value) { return Scalar::from_int(DataType::Bool, value ? 1 : 0); };
    const Array is_inside =
        emit(op, {full(builder_, part(x.shape(), 1), flag(true)), scalar(builder_, flag(false))});
    const Array padded = emit(wider, {x, scalar(builder_, 0, x.dtype())});
    return where(is_inside, padded, per_example(given(1), padded));
  }

  Array operator()(const ir::UpdateSlice& op) const {
    return emit(ir::UpdateSlice{joined({0}, op.starts)}, all_batched());
  }

  Array operator()(ir::Window op) const { return along_shifted_axes(std::move(op)); }
  Array operator()(ir::Unwindow op) const { return along_shifted_axes(std::move(op)); }
  Array operator()(ir::Reduce op) const { return along_shifted_axes(std::move(op)); }

  Array operator()(const ir::Gather& /*op*/) const {
    if (!is_batched(0)) return gather(given(0), all_batched(1));
    if (any_batched(1)) return gather(given(0), indices_by_example(1));
    // With the batch behind the indexed axes, each index fetches all the examples' slices at once.
    const Arrays indices = all_given(1);
    const Array taken = gather(move_axis(given(0), 0, std::ssize(indices)), indices);
    return move_axis(taken, rank_of(indices[0]), 0);
  }

  Array operator()(const ir::Scatter& op) const {
    if (any_batched(2)) return scatter(batched(0), indices_by_example(2), batched(1), op.combiner);
    const Arrays indices = all_given(2);
    const Array updated = scatter(move_axis(batched(0), 0, std::ssize(indices)), indices,
                                  move_axis(batched(1), 0, rank_of(indices[0])), op.combiner);
    return move_axis(updated, std::ssize(indices), 0);
  }

  /// If only one factor is batched, its examples are more rows or more columns of one product.
  Array operator()(ir::Contract op) const {
    if (is_batched(0) && is_batched(1)) {
      ++op.batch;
      return emit(op, all_batched());
    }
    if (is_batched(0))
      return move_axis(emit(op, {move_axis(given(0), 0, op.batch), given(1)}), op.batch, 0);
    const Array product = emit(op, {given(0), move_axis(given(1), 0, op.batch + op.depth)});
    return move_axis(product, rank_of(given(0)) - op.depth, 0);
  }

  Array operator()(ir::Conv op) const {
    const Array x = given(0);
    const Array filter = given(1);
    if (!is_batched(1)) {
      const Array y = emit(op, {merge_axes(x, 0), filter});
      return reshape(y, joined(part(x.shape(), 0, 2), part(y.shape(), 1)));
    }
    const Dim& outputs = filter.extent(-1);
    if (is_batched(0)) {
      // Each example is a set of groups of its own.
      op.groups *= size_.constant_term();
      const auto into_channels = [](const Array& t) {
        return merge_axes(move_axis(t, 0, -2), rank_of(t) - 2);
      };
      const Array y = emit(op, {into_channels(x), into_channels(filter)});
      return move_axis(split_last_axis(y, {size_, outputs}), -2, 0);
    }
    // The examples' filters are more output channels of each group.
    const Dim width = floordiv(outputs, op.groups);
    const Array apart = move_axis(split_last_axis(filter, {op.groups, width}), 0, -2);
    const int64_t last = rank_of(apart) - 1;
    const Array y = emit(op, {x, merge_axes(merge_axes(apart, last - 1), last - 2)});
    const Array examples = move_axis(split_last_axis(y, {op.groups, size_, width}), -2, 0);
    return merge_axes(examples, rank_of(examples) - 2);
  }

  template <class Other>
  Array operator()(const Other& /*op*/) const {
    internal_error(std::string(Other::kName) + " is batched as an operation on tensors");
  }

 private:
  static int64_t rank_of(const Array& x) { return std::ssize(x.shape()); }

  bool is_batched(size_t i) const { return operands_[i].is_batched; }
  bool any_batched(size_t first) const {
    return std::ranges::any_of(part(operands_, first), &Batched::is_batched);
  }

  Array given(size_t i) const { return {builder_, operands_[i].value}; }
  Array batched(size_t i) const {
    return {builder_, with_batch_axis(builder_, operands_[i], size_)};
  }
  Arrays all_given(size_t first) const {
    return map_each(sequence(first, operands_.size()), [&](int64_t i) { return given(i); });
  }
  Arrays all_batched(size_t first = 0) const {
    return map_each(sequence(first, operands_.size()), [&](int64_t i) { return batched(i); });
  }

  /// The indices, after one that takes each example to its own slice of the data.
  Arrays indices_by_example(size_t first) const {
    const Arrays indices = all_batched(first);
    return joined({coordinate(builder_, indices[0].shape(), 0)}, indices);
  }

  Array along_shifted_axes(auto op) const {
    op.axes = shifted(op.axes);
    return emit(op, {given(0)});
  }

  ir::Builder& builder_;
  const Batch& operands_;
  const Dim& size_;
};

}  // namespace

Array batch_primitive(ir::Builder& builder, const ir::Op& op, const Batch& operands,
                      const Dim& size) {
  return std::visit(Rules(builder, operands, size), op);
}

Array per_example(const Array& vector, const Array& like) { return along(vector, 0, like.rank()); }

ir::Value with_batch_axis(ir::Builder& builder, const Batched& x, const Dim& size) {
  if (x.is_batched) return x.value;
  return broadcast_to({builder, x.value}, joined({size}, builder.shape(x.value))).value();
}

}  // namespace minitvm::batching
