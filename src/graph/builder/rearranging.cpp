// The public operations that move, pick, sort and look up elements.

#include <minitvm/operations.h>

#include "graph/builder/unwrapping.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/samples.h"
#include "graph/nn/searching.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using nn::Array;

Dims dims_of(const Value& x, const std::vector<Extent>& shape) {
  return map_each(shape, [&](const Extent& extent) { return frame_of(x).sizes.find(extent); });
}

std::optional<Dim> dim_of(const Value& x, const std::optional<Extent>& extent) {
  return extent ? std::optional(frame_of(x).sizes.find(*extent)) : std::nullopt;
}

/// Gives the position that the start or the stop of a Python slice stands for.
Dim slice_bound(int64_t index, const Dim& extent, int64_t step) {
  const Dim least = step > 0 ? 0 : -1;
  const Dim greatest = extent + least;
  if (index >= kMaxExtent || index < -kMaxExtent) return index > 0 ? greatest : least;
  return index < 0 ? max(extent + index, least) : min(index, greatest);
}

nn::Arrays coordinates_into(const Value& x, const Values& indices, OutOfRange policy) {
  if (indices.empty() || indices.size() > x.shape().size()) {
    fail("{} indices into a tensor of rank {}", indices.size(), x.shape().size());
  }
  return nn::broadcast(map_each(sequence(0, indices.size()), [&](int64_t axis) {
    const Array index = beside(x, indices[axis]);
    if (!is_integer(index.dtype())) fail("indices cannot be {}", name_of(index.dtype()));
    return policy == OutOfRange::Fail ? nn::checked_indices(index, array_of(x).extent(axis))
                                      : nn::cast(index, DataType::Int64);
  }));
}

std::optional<ScalarOp> combiner_for(Combine combine, DataType dtype) {
  const bool is_bool = dtype == DataType::Bool;
  switch (combine) {
    case Combine::Add: return is_bool ? ScalarOp::Or : ScalarOp::Add;
    case Combine::Multiply: return is_bool ? ScalarOp::And : ScalarOp::Mul;
    case Combine::Minimum: return is_bool ? ScalarOp::And : ScalarOp::Min;
    case Combine::Maximum: return is_bool ? ScalarOp::Or : ScalarOp::Max;
    default: return std::nullopt;
  }
}

}  // namespace

Value length(const Value& x, int64_t axis) {
  const Array array = array_of(x);
  return made_from(x, nn::scalar(array.builder(), array.extent(axis)));
}

Value iota(const Value& count) {
  const Array array = array_of(count);
  ir::Builder& builder = array.builder();
  return made_from(count, nn::iota(builder, builder.read(array.value(), {0, kMaxExtent})));
}

Value reshape(const Value& x, const std::vector<Extent>& shape) {
  const Array array = array_of(x);
  Dims dims = dims_of(x, shape);
  if (const size_t open = index_of(dims, Dim(-1)); open < dims.size()) {
    dims[open] = 1;
    const auto is_negative = [](const Dim& extent) { return never(at_most(0, extent)); };
    if (std::ranges::any_of(dims, is_negative))
      fail("reshape: only one extent may be -1, and none less");
    if (product(dims) == 0) fail("reshape: -1 could be anything beside an extent of 0");
    dims[open] = floordiv(product(array.shape()), product(dims));
  }
  return made_from(x, nn::reshape(array, dims));
}

Value broadcast_to(const Value& x, const std::vector<Extent>& shape) {
  return made_from(x, nn::broadcast_to(array_of(x), dims_of(x, shape)));
}

Value transpose(const Value& x, const Ints& order) {
  return made_from(x, nn::transpose(array_of(x), nn::wrap_axes(order, x.shape().size())));
}

Value slice(const Value& x, const std::vector<SliceRange>& ranges) {
  const Array array = array_of(x);
  const ir::Slice whole{Dims(array.rank(), 0), array.shape(), Ints(array.rank(), 1)};
  const Ints axes = nn::wrap_axes(map_each(ranges, std::mem_fn(&SliceRange::axis)), array.rank());
  ir::Slice op = whole;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i].step == 0) fail("slice: the step is 0");
    const int64_t step = std::clamp(ranges[i].step, -kMaxExtent, kMaxExtent);
    const auto bound = [&](const std::optional<int64_t>& given, bool is_low) {
      return slice_bound(given.value_or(is_low ? INT64_MIN : INT64_MAX), array.extent(axes[i]),
                         step);
    };
    const Dim first = op.starts[axes[i]] = bound(ranges[i].start, step > 0);
    const Dim end = bound(ranges[i].stop, step < 0);
    op.sizes[axes[i]] = max(ceildiv(step > 0 ? end - first : first - end, std::abs(step)), 0);
    op.steps[axes[i]] = step;
  }
  return made_from(x, op == whole ? array : nn::emit(op, {array}));
}

Value slice(const Value& x, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
            int64_t step) {
  return slice(x, {SliceRange{axis, start, stop, step}});
}

Value select(const Value& x, int64_t axis, int64_t index) {
  const Array array = array_of(x);
  const Dim place = nn::checked_index(array.builder(), index, array.extent(axis));
  return made_from(x, nn::select(array, axis, place));
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  return made_from(parts[0], nn::concat(beside(parts[0], parts), axis));
}

Value update_slice(const Value& x, const Value& update, const Ints& starts) {
  const Array array = array_of(x);
  if (starts.size() != array.rank()) fail("{} starts for {} axes", starts.size(), array.rank());
  const Dims corner = map_each(sequence(0, starts.size()), [&](int64_t axis) {
    return slice_bound(starts[axis], array.extent(axis), 1);
  });
  return made_from(x, nn::emit(ir::UpdateSlice{corner}, {array, beside(x, update)}));
}

Value pad(const Value& x, const std::vector<Extent>& before, const std::vector<Extent>& after,
          const Value& fill) {
  return made_from(x, nn::pad(array_of(x), dims_of(x, before), dims_of(x, after), beside(x, fill)));
}

Value repeat(const Value& x, const Value& counts, int64_t axis,
             const std::optional<Extent>& extent) {
  return made_from(x, nn::repeat_each(array_of(x), beside(x, counts), axis, dim_of(x, extent)));
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  const Array array = array_of(x);
  const Array checked = nn::checked_indices(beside(x, indices), array.extent(axis));
  return made_from(x, nn::take(array, checked, axis));
}

Value gather_nd(const Value& x, const Values& indices, OutOfRange policy) {
  return made_from(x, nn::gather(array_of(x), coordinates_into(x, indices, policy)));
}

Value scatter(const Value& x, const Values& indices, const Value& updates, Combine combine,
              OutOfRange policy) {
  const Array array = array_of(x);
  const nn::Arrays places = coordinates_into(x, indices, policy);
  const Dims shape = joined(places[0].shape(), part(array.shape(), places.size()));
  return made_from(x, nn::scatter(array, places, nn::broadcast_to(beside(x, updates), shape),
                                  combiner_for(combine, x.dtype())));
}

Value scatter_add(const Value& x, const Values& indices, const Value& updates) {
  return scatter(x, indices, updates, Combine::Add);
}

Value nonzero(const Value& x) { return made_from(x, nn::nonzero(array_of(x))); }

Value argsort(const Value& x, int64_t axis, bool descending, const std::optional<Extent>& count) {
  const nn::Order order = descending ? nn::Order::Descending : nn::Order::Ascending;
  return made_from(x, nn::argsort(array_of(x), axis, order, dim_of(x, count)));
}

Value sort(const Value& x, int64_t axis, bool descending, const std::optional<Extent>& count) {
  const Array order = array_of(argsort(x, axis, descending, count));
  return made_from(x, nn::take_along_axis(array_of(x), order, axis));
}

Value search_sorted(const Value& sorted, const Value& queries, bool or_equal) {
  return made_from(sorted, nn::search_sorted(array_of(sorted), beside(sorted, queries), or_equal));
}

UniqueElements unique(const Value& x, const std::optional<Extent>& count) {
  const auto [values, indices, inverse, counts] =
      nn::distinct_elements(array_of(x), dim_of(x, count));
  return {made_from(x, values), made_from(x, indices), made_from(x, inverse), made_from(x, counts)};
}

Value interpolate(const Value& x, const Value& xs, const Value& ys) {
  return made_from(x, nn::interpolate_linearly(array_of(x), beside(x, xs), beside(x, ys)));
}

Value convolve(const Value& a, const Value& b, ConvolveMode mode) {
  const Array x = array_of(a);
  const Array y = beside(a, b);
  if (x.rank() != 1 || y.rank() != 1) fail("convolve takes two vectors");
  const Dim shorter = min(x.extent(0), y.extent(0));
  const Dim longer = max(x.extent(0), y.extent(0));
  x.builder().require({at_most(1, shorter), "cannot convolve an empty vector"});
  switch (mode) {
    case ConvolveMode::Same:
      return made_from(a, nn::convolve(x, y, floordiv(shorter - 1, 2), longer));
    case ConvolveMode::Valid:
      return made_from(a, nn::convolve(x, y, shorter - 1, longer - shorter + 1));
    default: return made_from(a, nn::convolve(x, y, 0, x.extent(0) + y.extent(0) - 1));
  }
}

}  // namespace minitvm
