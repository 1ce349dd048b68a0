#include "graph/nn/indexing.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

constexpr std::string_view kOutOfRange = "the index {} is out of range for an axis of {}";

/// Gives the full coordinates that `indices` stand for along one axis of x.
Arrays along_axis(const Array& x, const Array& indices, int64_t axis) {
  if (indices.rank() != x.rank()) {
    fail("the indices have rank {}, and the data {}", indices.rank(), x.rank());
  }
  return map_each(sequence(0, x.rank()), [&](int64_t other) {
    if (other == x.axis(axis)) return indices;
    x.builder().require({at_most(indices.extent(other), x.extent(other)),
                         "the indices have an axis of {} where the data has {}",
                         {indices.extent(other), x.extent(other)}});
    return coordinate(x.builder(), indices.shape(), other);
  });
}

/// Gives the indices as int64, and fails the run unless they lie in [lowest, extent).
Array checked_from(const Dim& lowest, const Array& indices, const Dim& extent) {
  if (!is_integer(indices.dtype())) fail("indices cannot be {}", name_of(indices.dtype()));
  ir::Builder& builder = indices.builder();
  const Array wide = cast(indices, DataType::Int64);
  constexpr Interval kAnyIndex{INT64_MIN / 4, INT64_MAX / 4};  // with room for the check's sums
  const Dim least = builder.read(reduce_all(ScalarOp::Min, wide).value(), kAnyIndex);
  const Dim greatest = builder.read(reduce_all(ScalarOp::Max, wide).value(), kAnyIndex);
  builder.require({at_most(lowest, least), std::string(kOutOfRange), {least, extent}});
  builder.require({at_most(greatest, extent - 1), std::string(kOutOfRange), {greatest, extent}});
  return wide;
}

}  // namespace

Array checked_indices(const Array& indices, const Dim& extent) {
  const Array wide = checked_from(-extent, indices, extent);
  return where(less(wide, 0), wide + extent, wide);
}

Array checked_positions(const Array& indices, const Dim& extent) {
  return checked_from(0, indices, extent);
}

Dim checked_index(ir::Builder& builder, const Dim& index, const Dim& extent) {
  const Condition inside = at_most(-extent, index) & at_most(index, extent - 1);
  builder.require({inside, std::string(kOutOfRange), {index, extent}});
  // A check that cannot hold may lie in a branch that is never taken.
  return never(inside) ? 0 : wrap_index(index, extent);
}

Dim wrap_index(const Dim& index, const Dim& extent) {
  return index + extent * min(max(-index, 0), 1);
}

Array coordinate(ir::Builder& builder, const Dims& shape, int64_t axis) {
  return along(iota(builder, shape[wrap_axis(axis, shape.size())]), axis, shape.size());
}

Array gather(const Array& x, const Arrays& indices) {
  return emit(ir::Gather{}, joined({x}, broadcast(indices)));
}

Array scatter(const Array& x, const Arrays& indices, const Array& updates,
              std::optional<ScalarOp> combiner) {
  return emit(ir::Scatter{combiner}, joined({x, updates}, broadcast(indices)));
}

Array take(const Array& x, const Array& indices, int64_t axis) {
  const Array taken = gather(move_axis(x, axis, 0), {indices});
  const size_t leading = indices.rank() + x.axis(axis);
  const Ints front = joined(sequence(indices.rank(), leading), sequence(0, indices.rank()));
  return transpose(taken, joined(front, sequence(leading, taken.rank())));
}

Array take_along_axis(const Array& x, const Array& indices, int64_t axis) {
  return gather(x, along_axis(x, indices, axis));
}

Array put_along_axis(const Array& x, const Array& indices, const Array& updates, int64_t axis,
                     std::optional<ScalarOp> combiner) {
  return scatter(x, along_axis(x, indices, axis), updates, combiner);
}

Arrays scan(const ir::Scan& op, const Arrays& operands,
            const std::function<Arrays(const Arrays&)>& body) {
  ir::Builder& builder = operands.at(0).builder();
  const auto on_values = [&](const ir::Values& params) {
    return values_of(body(arrays_of(builder, params)));
  };
  return arrays_of(builder, builder.scan(op, values_of(operands), on_values));
}

}  // namespace minitvm::nn
