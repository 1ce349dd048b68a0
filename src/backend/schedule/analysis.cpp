#include "backend/schedule/analysis.h"

#include <algorithm>

#include "support/base/checked.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {

using namespace kernel;

Names names_of(const Axes& axes) { return map_each(axes, std::mem_fn(&Axis::name)); }
Axes spatial_axes(const Stage& stage) { return axes_of_kind(stage.axes, AxisKind::Spatial); }
Axes reduction_axes(const Stage& stage) { return axes_of_kind(stage.axes, AxisKind::Reduce); }

Axes non_unit_axes(const Stage& stage, AxisKind kind) {
  Axes axes = axes_of_kind(stage.axes, kind);
  std::erase_if(axes, [](const Axis& axis) { return axis.extent() == 1; });
  return axes;
}

bool has_only_spatial_axes(const Stage& stage) {
  return spatial_axes(stage).size() == stage.axes.size();
}

bool depends_on(const Access& access, const Axis& axis) {
  return mentions(access.position(), axis.symbol);
}

bool has_unit_stride(const Access& access, const Axis& axis) {
  return stride_of(access.position(), axis.symbol) == Dim(1);
}

bool loads_vectorize_along(const Stage& stage, const Axis& axis) {
  return std::ranges::all_of(loads_of(stage), [&](const Access& access) {
    const auto stride = stride_of(access.position(), axis.symbol);
    return stride == Dim(0) || stride == Dim(1);
  });
}

bool is_contiguous_over(const Dim& dim, const Axis& a, const Axis& b) {
  if (a.extent() == 1 || b.extent() == 1) return true;
  const auto step = stride_of(dim, b.symbol);
  return step && stride_of(dim, a.symbol) == *step * b.extent();
}

bool reads_elementwise(const Stage& consumer, const Stage& producer) {
  const Axes spatial = spatial_axes(producer);
  return names_of(spatial) == names_of(consumer.axes) &&
         extents_of(spatial) == extents_of(consumer.axes) &&
         std::ranges::all_of(loads_of(consumer), [&](const Access& access) {
           return !contains(producer.outputs(), access.buffer) ||
                  access.index == coordinates_of(consumer.axes);
         });
}

bool reads_own_row(const Stage& consumer, const Stage& producer, size_t depth) {
  const Axes row = part(consumer.axes, 0, depth);
  const Dims& shape = producer.target.buffer->shape;
  return shape.size() >= depth && part(shape, 0, depth) == extents_of(row) &&
         std::ranges::all_of(loads_of(consumer), [&](const Access& access) {
           return !contains(producer.outputs(), access.buffer) ||
                  part(access.index, 0, depth) == coordinates_of(row);
         });
}

std::optional<size_t> window_axis(const Stage& consumer, const Buffer& buffer) {
  const auto symbols = [](const Axes& axes) { return map_each(axes, std::mem_fn(&Axis::symbol)); };
  for (const auto& [read, index] : loads_of(consumer)) {
    for (size_t i = 0; read == buffer && i < index.size(); ++i) {
      if (mentions_any(index[i], symbols(spatial_axes(consumer))) &&
          mentions_any(index[i], symbols(reduction_axes(consumer)))) {
        return i;
      }
    }
  }
  return std::nullopt;
}

int64_t typical(const Dim& extent) { return std::max<int64_t>(estimate(extent), 1); }
int64_t typical_points(const Axes& axes) { return typical(product(extents_of(axes))); }

bool spans_more(const Axes& a, const Axes& b) {
  constexpr int64_t kSeveral = 8;  // two such extents outweigh a typical batch
  const auto size = [&](const Axes& axes) {
    double points = 1;
    for (const Dim& extent : extents_of(axes)) {
      points *=
          static_cast<double>(std::max(typical(extent), std::min(kSeveral, extent.range().high)));
    }
    return points;
  };
  return size(a) > size(b);
}

int64_t balanced_factor(int64_t count, int64_t limit) {
  const int64_t whole = std::max<int64_t>(count, 1);
  return ceil_div(whole, ceil_div(whole, std::max<int64_t>(limit, 1)));
}

}  // namespace minitvm::schedule
