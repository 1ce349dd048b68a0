#include "graph/nn/indexing.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/math.h"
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

Array sorts_before(const Array& a, const Array& b, Order order) {
  if (order == Order::Descending) return sorts_before(b, a, Order::Ascending);
  return is_float(a.dtype()) ? less(a, b) | (is_nan(b) & ~is_nan(a)) : less(a, b);
}

/// Sorts along the first axis by a bitonic network. Each merge starts by comparing mirrored places,
/// so every comparison sends the lesser element to the lower place, and a partner past the end can
/// be skipped: no padding to a power of two is needed.
Array argsort_rows(const Array& x, Order order) {
  ir::Builder& builder = x.builder();
  const Dim& length = x.extent(0);
  const auto column = [&](const Array& vector) { return along(vector, 0, x.rank()); };
  const auto unsorted = [&](const ir::Values& params) {
    return values_of({less(Array(builder, params[2]), length * 2)});
  };
  const auto exchange = [&](const ir::Values& params) {
    const Arrays state = arrays_of(builder, params);
    const Array &keys = state[0], &origins = state[1], &block = state[2], &mask = state[3];
    const Array place = iota(builder, length);
    const Array partner = where(less(place ^ mask, length), place ^ mask, place);
    const Array other_keys = gather(keys, {partner});
    const Array other_origins = gather(origins, {partner});
    const Array other_first =
        sorts_before(other_keys, keys, order) |
        (~sorts_before(keys, other_keys, order) & less(other_origins, origins));
    const Array swap = equal(other_first, column(less(place, partner)));

    const Array merged = equal(mask, 1);
    const Array narrower = where(equal(mask, block - 1), block / 4, mask / 2);
    return values_of({where(swap, other_keys, keys), where(swap, other_origins, origins),
                      where(merged, block * 2, block), where(merged, block * 2 - 1, narrower)});
  };
  const Array origins = broadcast_to(column(iota(builder, length)), x.shape());
  const Arrays first{x, origins, scalar(builder, 2), scalar(builder, 1)};
  return {builder, builder.loop(values_of(first), unsorted, exchange)[1]};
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

Array true_positions(const Array& mask) {
  if (mask.rank() != 1) fail("the mask is {}, not a vector", to_string(mask.type()));
  return composite({"true_positions"}, {mask}, [](const Arrays& params) {
    ir::Builder& builder = params[0].builder();
    const Array ones = cast(params[0], DataType::Int64);
    const Dim count = builder.read(sum(ones, {0}).value(), {0, kMaxExtent});
    const Array places = where(params[0], cumsum(ones, 0) - 1, -1);
    return scatter(broadcast_to(scalar(builder, 0), {count}), {places},
                   iota(builder, ones.extent(0)));
  });
}

Array compress(const Array& x, const Array& mask, int64_t axis) {
  return composite({"compress", {{"axis", x.axis(axis)}}}, {x, mask}, [&](const Arrays& params) {
    return take(params[0], checked_indices(true_positions(params[1]), x.extent(axis)), axis);
  });
}

Array nonzero(const Array& x) {
  return composite({"nonzero"}, {x}, [](const Arrays& params) {
    const Dims& shape = params[0].shape();
    const Array mask = reshape(cast(params[0], DataType::Bool), {product(shape)});
    const Array positions = unsqueeze(true_positions(mask), {0});
    if (shape.empty()) return slice(positions, 0, 0, 0);
    const auto row = [&](int64_t axis) {
      return positions / product(part(shape, axis + 1)) % shape[axis];
    };
    return concat(map_each(sequence(0, shape.size()), row), 0);
  });
}

Arrays scan(const ir::Scan& op, const Arrays& operands,
            const std::function<Arrays(const Arrays&)>& body) {
  ir::Builder& builder = operands.at(0).builder();
  const auto on_values = [&](const ir::Values& params) {
    return values_of(body(arrays_of(builder, params)));
  };
  return arrays_of(builder, builder.scan(op, values_of(operands), on_values));
}

Array argsort(const Array& x, int64_t axis, Order order) {
  const ir::Composite op{
      "argsort", {{"axis", x.axis(axis)}, {"descending", int64_t{order == Order::Descending}}}};
  return composite(op, {x}, [&](const Arrays& params) {
    return move_axis(argsort_rows(move_axis(params[0], axis, 0), order), 0, axis);
  });
}

}  // namespace minitvm::nn
