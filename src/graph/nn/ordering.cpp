#include "graph/nn/ordering.h"

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

/// Sorts along the first axis by a bitonic network. Each merge starts by comparing mirrored places,
/// so every comparison sends the lesser element to the lower place, and a partner past the end can
/// be skipped: no padding to a power of two is needed.
Array bitonic_argsort(const Array& x, Order order) {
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

/// Gives the least type that the routine sorts and that holds every value of this one.
DataType sorted_as(DataType dtype) {
  if (is_float(dtype)) return widened(dtype);
  if (dtype == DataType::UInt32) return DataType::Int64;
  return size_of(dtype) < 8 ? DataType::Int32 : dtype;
}

/// The boxes' last axis has their corners.
Array overlaps(const Array& a, const Array& b, const Array& most_overlap) {
  const auto low = [](const Array& box) { return slice(box, -1, 0, 2); };
  const auto high = [](const Array& box) { return slice(box, -1, 2, 2); };
  const auto area = [](const Array& sides) { return select(sides, -1, 0) * select(sides, -1, 1); };
  const Array shared = area(maximum(minimum(high(a), high(b)) - maximum(low(a), low(b)), 0));
  const Array covered = area(high(a) - low(a)) + area(high(b) - low(b)) - shared;
  return greater(shared, 0) & greater(shared / covered, most_overlap);
}

/// Each iteration keeps the best box that is left in every class, and drops those that it covers.
Array suppress_in_turn(const Arrays& operands, const Dim& most) {
  const Array &scores = operands[1], &most_overlap = operands[2], &least_score = operands[3];
  ir::Builder& builder = scores.builder();
  const Dims& shape = scores.shape();
  const Array order = argsort(scores, 2, Order::Descending);
  const Arrays row{coordinate(builder, shape, 0), coordinate(builder, shape, 1)};
  const Array boxes = gather(operands[0], {row[0], order});
  const auto test = [&](const ir::Values& params) {
    const Arrays state = arrays_of(builder, params);
    return values_of({less(state[0], most) & reduce_all(ScalarOp::Or, state[1])});
  };
  const auto iteration = [&](const ir::Values& params) {
    const Arrays state = arrays_of(builder, params);
    const Array &count = state[0], &left = state[1], &kept = state[2];
    const Array place = iota(builder, shape[2]);
    const Array best = reduce(ScalarOp::Min, where(left, place, shape[2]), {2}, Keep::Axes);
    const Array is_covered = overlaps(boxes, gather(boxes, joined(row, {best})), most_overlap);
    const Array is_next = equal(iota(builder, most), count) & less(best, shape[2]);
    return values_of({count + 1, left & ~is_covered & less(best, place),
                      where(is_next, gather(order, joined(row, {best})), kept)});
  };
  const Arrays first{scalar(builder, 0),
                     greater(take_along_axis(scores, order, 2), least_score) | is_nan(least_score),
                     broadcast_to(scalar(builder, -1), {shape[0], shape[1], most})};
  return {builder, builder.loop(values_of(first), test, iteration)[2]};
}

}  // namespace

Array sorts_before(const Array& a, const Array& b, Order order) {
  if (order == Order::Descending) return sorts_before(b, a, Order::Ascending);
  return is_float(a.dtype()) ? less(a, b) | (is_nan(b) & ~is_nan(a)) : less(a, b);
}

Array argsort(const Array& x, int64_t axis, Order order, const std::optional<Dim>& count) {
  const Dim& length = x.extent(axis);
  const Dim kept = count.value_or(length);
  x.builder().require(
      {in_range(kept, length + 1), "cannot take {} elements of {}", {kept, length}});
  const ir::Composite op{std::string(ir::kSort),
                         {{"descending", int64_t{order == Order::Descending}}}};
  const Array rows = cast(move_axis(x, axis, -1), sorted_as(x.dtype()));
  const auto definition = [&](const Arrays& params) {
    const Array all = move_axis(bitonic_argsort(move_axis(params[0], -1, 0), order), 0, -1);
    return slice(all, -1, 0, kept);
  };
  return move_axis(composite(op, {rows}, definition), -1, axis);
}

Array true_positions(const Array& mask) {
  if (mask.rank() != 1) fail("the mask is {}, not a vector", to_string(mask.type()));
  ir::Builder& builder = mask.builder();
  const Dim count = builder.read(sum(cast(mask, DataType::Int64), {0}).value(), {0, kMaxExtent});
  return composite({std::string(ir::kTruePositions)}, {mask}, [&](const Arrays& params) {
    const Array places = where(params[0], cumsum(cast(params[0], DataType::Int64), 0) - 1, -1);
    return scatter(broadcast_to(scalar(builder, 0), {count}), {places},
                   iota(builder, params[0].extent(0)));
  });
}

Array compress(const Array& x, const Array& mask, int64_t axis) {
  return composite({"compress", {{"axis", x.axis(axis)}}}, {x, mask}, [&](const Arrays& params) {
    return take(params[0], checked_positions(true_positions(params[1]), x.extent(axis)), axis);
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

Array suppress(const Array& corners, const Array& scores, const Array& most_overlap,
               const Array& least_score, const Dim& most) {
  const Arrays operands = map_each(Arrays{corners, scores, most_overlap, least_score},
                                   [](const Array& x) { return cast(x, DataType::Float32); });
  return composite({std::string(ir::kSuppress)}, operands, [&](const Arrays& params) {
    return suppress_in_turn(params, min(most, scores.extent(2)));
  });
}

}  // namespace minitvm::nn
