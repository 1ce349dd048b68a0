// These operators sample images at computed positions. The other operators of detection models are
// here too.

#include <cmath>

#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"

namespace minitvm::onnx {
namespace {

using nn::coordinate;

constexpr DataType kIndex = DataType::Int64;

/// A tap of an interpolation filter: an element's index along one axis, and its weight in a sample.
struct Tap {
  Array index;
  Array weight;
};
using Taps = std::vector<Tap>;

Taps linear_taps(const Array& position) {
  const Array below = floor(position);
  const Array fraction = position - below;
  return {{cast(below, kIndex), 1 - fraction}, {cast(below + 1, kIndex), fraction}};
}

/// Clamps a position to an axis. The derivative is 0 at either end, as the next tap lies outside.
Array clamped_to_axis(const Array& position, const Dim& extent) {
  return where(less_equal(position, 0), 0,
               where(greater_equal(position, extent - 1), extent - 1, position));
}

/// Gives the weighted elements x[indices..., one tap of each axis], for every choice of taps.
/// Elements outside x are zeros.
Arrays terms_at(const Array& x, const Arrays& indices, const std::vector<Taps>& axes,
                const std::optional<Array>& weight = std::nullopt) {
  if (axes.empty()) return {gather(x, indices) * unsqueeze(cast(weight.value(), x.dtype()), {-1})};
  Arrays terms;
  for (const Tap& tap : axes[0]) {
    append(terms, terms_at(x, joined(indices, {tap.index}), part(axes, 1),
                           weight ? *weight * tap.weight : tap.weight));
  }
  return terms;
}

Array combined(ScalarOp combiner, const Arrays& terms) {
  Array total = terms.at(0);
  for (const Array& term : part(terms, 1)) total = nn::map(combiner, {total, term});
  return total;
}

/// At most three spatial axes are allowed, since a sample has exponentially many terms in them.
int64_t spatial_rank(const Array& x) {
  if (x.rank() < 3 || x.rank() > 5)
    fail("{} does not have 1 to 3 spatial axes", to_string(x.type()));
  return std::ssize(x.shape()) - 2;
}

// ---- GridSample

/// Folds x back and forth into [low, low + span].
Array reflected(const Array& x, double low, const Array& span) {
  const Array period = maximum(2 * span, 1);
  const Array phase = abs(x - low) - floor(abs(x - low) / period) * period;
  return low + clip(minimum(phase, 2 * span - phase), 0, span);
}

Taps grid_taps(const Node& n, const Array& place, const Dim& extent) {
  const bool aligns = n.flag("align_corners");
  const std::string_view padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  const std::string_view mode =
      n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Array span = nn::scalar(n.builder(), aligns ? extent - 1 : extent, place.dtype());
  const double low = aligns ? 0 : -0.5;
  const auto inside = [&](const Array& x) {
    if (padding == "zeros") return x;
    return clamped_to_axis(padding == "border" ? x : reflected(x, low, span), extent);
  };

  const Array position = (place + 1) * span * 0.5 + low;
  if (mode == "nearest")
    return {{cast(round(inside(position)), kIndex), nn::scalar(n.builder(), 1, place.dtype())}};
  if (mode.ends_with("linear")) return linear_taps(inside(position));
  return map_each(sequence(0, 4), [&](int64_t i) {
    const Array there = floor(position) + (i - 1);
    return Tap{cast(inside(there), kIndex), cubic_weight(abs(position - there), -0.75)};
  });
}

Array grid_sample(const Node& n) {
  const int64_t spatial = spatial_rank(n["X"]);
  const Array grid = widen(n.of_rank("grid", n["X"].rank()));
  n.builder().require({equal(grid.extent(-1), spatial) & equal(grid.extent(0), n["X"].extent(0)),
                       "the grid has {} coordinates and a batch of {}",
                       {grid.extent(-1), grid.extent(0)}});
  const std::vector<Taps> axes = map_each(sequence(0, spatial), [&](int64_t i) {
    return grid_taps(n, select(grid, -1, spatial - 1 - i), n["X"].extent(i + 2));
  });
  const Array x =
      move_axis(is_float(n["X"].dtype()) ? widen(n["X"]) : cast(n["X"], DataType::Float64), 1, -1);
  const Array sample = coordinate(n.builder(), part(grid.shape(), 0, spatial + 1), 0);
  return cast(move_axis(combined(ScalarOp::Add, terms_at(x, {sample}, axes)), -1, 1),
              n["X"].dtype());
}

Array affine_grid(const Node& n) {
  const Dims size = n.shape("size");
  if (size.size() != 4 && size.size() != 5)
    fail("the size has {} elements, not 4 or 5", size.size());
  const Dims shape = part(size, 2);
  const Array theta = cast(n.of_rank("theta", 3), DataType::Float64);
  const auto column = [&](int64_t i) {
    return unsqueeze(select(theta, 2, i), sequence(1, shape.size() + 1));
  };
  Array grid = column(std::ssize(shape));
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    const Array index =
        cast(along(nn::iota(n.builder(), shape[i]), i, shape.size() + 1), theta.dtype());
    const Array place =
        n.flag("align_corners") ? 2 * index / max(shape[i] - 1, 1) : (2 * index + 1) / shape[i];
    grid = grid + (place - 1) * column(std::ssize(shape) - 1 - i);
  }
  return cast(grid, n["theta"].dtype());
}

// ---- DeformConv

Array deformable_conv(const Node& n) {
  const int64_t spatial = spatial_rank(n["X"]);
  const Dims window = part(n.of_rank("W", n["X"].rank()).shape(), 2);
  const nn::Sliding sliding = sliding_of(n, n["X"], window);
  const int64_t groups = n.has("group") ? n.positive("group") : 1;
  const int64_t offset_groups = n.has("offset_group") ? n.positive("offset_group") : 1;
  const Dim batch = n["X"].extent(0);
  const Dims outputs = map_each(sequence(0, spatial), [&](int64_t i) {
    const Dim room = n["X"].extent(i + 2) + sliding.low[i] + sliding.high[i];
    return floordiv(room - nn::window_span(window[i], sliding.dilations[i]), sliding.strides[i]) +
           1;
  });

  // The samples are [batch, offset group, window..., outputs..., channel of the group].
  const Dims front = joined({batch, offset_groups}, window);
  const Dims places = joined(front, outputs);
  const Array offsets = reshape(widen(n["offset"]), joined(joined(front, {spatial}), outputs));
  const std::vector<Taps> axes = map_each(sequence(0, spatial), [&](int64_t i) {
    const Array regular = coordinate(n.builder(), places, 2 + i) * sliding.dilations[i] +
                          coordinate(n.builder(), places, 2 + spatial + i) * sliding.strides[i] -
                          sliding.low[i];
    return linear_taps(cast(regular, offsets.dtype()) + select(offsets, 2 + spatial, i));
  });
  const Dims grouped = joined({batch, offset_groups, floordiv(n["X"].extent(1), offset_groups)},
                              part(n["X"].shape(), 2));
  const Arrays leading{coordinate(n.builder(), places, 0), coordinate(n.builder(), places, 1)};
  Array samples = combined(
      ScalarOp::Add, terms_at(move_axis(reshape(widen(n["X"]), grouped), 2, -1), leading, axes));
  if (n.has_input("mask")) samples = samples * reshape(widen(n["mask"]), joined(places, {1}));

  const Dim depth = n["W"].extent(1) * product(window);
  const Array columns =
      reshape(move_axis(samples, -1, 2), {batch, groups, depth, product(outputs)});
  const Array filters = reshape(widen(n["W"]), {groups, floordiv(n["W"].extent(0), groups), depth});
  const Array sums = reshape(matmul(filters, columns), joined({batch, n["W"].extent(0)}, outputs));
  return cast(n.has_input("B") ? sums + along(widen(n["B"]), 1, sums.rank()) : sums,
              n["X"].dtype());
}

// ---- Regions of interest, one in each step of a scan

/// Gives the taps of one axis of a region, as [bins, samples in a bin].
Taps region_taps(const Node& n, const Array& box, int64_t corner, int64_t bins, const Dim& extent) {
  const std::string_view mode = n.opset() < 16 ? "output_half_pixel"
                                               : n.choice("coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"});
  const auto edge = [&](int64_t i) {
    return select(box, 0, i) * n.number("spatial_scale", 1) - (mode == "half_pixel" ? 0.5 : 0.0);
  };
  const Array length = edge(corner + 2) - edge(corner);
  const Array bin = (mode == "half_pixel" ? length : maximum(length, 1)) / bins;
  const Dim samples = n.integer("sampling_ratio", 0) > 0
                          ? Dim(n.positive("sampling_ratio"))
                          : n.builder().read(cast(ceil(bin), kIndex).value(), {0, kMaxExtent});
  const auto index = [&](int64_t axis) {
    return cast(coordinate(n.builder(), {bins, samples}, axis), box.dtype());
  };
  const Array position = edge(corner) + index(0) * bin + (index(1) + 0.5) * bin / samples;
  const Array is_outside = less(position, -1) | greater(position, extent);
  return map_each(linear_taps(clamped_to_axis(position, extent)),
                  [&](const Tap& tap) { return Tap{tap.index, where(is_outside, 0, tap.weight)}; });
}

Array roi_align(const Node& n) {
  const Array x = move_axis(widen(n.of_rank("X", 4)), 1, -1);
  const auto bins = [&](std::string_view name) { return n.has(name) ? n.positive(name) : 1; };
  const auto region = [&](const Arrays& now) {
    const Taps rows =
        map_each(region_taps(n, now[0], 1, bins("output_height"), x.extent(1)), [](const Tap& tap) {
          return Tap{unsqueeze(tap.index, {2, 3}), unsqueeze(tap.weight, {2, 3})};
        });
    const Taps columns = region_taps(n, now[0], 0, bins("output_width"), x.extent(2));
    const Arrays terms = terms_at(x, {now[1]}, {rows, columns});
    const Dim count = terms[0].extent(1) * terms[0].extent(3);
    if (n.choice("mode", {"avg", "max"}) == "avg") {
      return Arrays{sum(combined(ScalarOp::Add, terms), {1, 3}) / max(count, 1)};
    }
    const Array greatest = reduce(ScalarOp::Max, combined(ScalarOp::Max, terms), {1, 3});
    return Arrays{where(equal(nn::scalar(n.builder(), count), 0), 0, greatest)};
  };
  const Array boxes = widen(n.of_rank("rois", 2));
  const Arrays regions{boxes, checked_positions(n.of_rank("batch_indices", 1), x.extent(0))};
  return cast(move_axis(nn::scan({0, boxes.extent(0)}, regions, region)[0], -1, 1), n["X"].dtype());
}

/// Gives the positions that each bin of a region covers along one axis, as [bins, the most of any].
/// A shorter bin repeats its last, and an empty one has only -1.
Array bin_positions(const Node& n, const Array& box, int64_t axis, int64_t bins,
                    const Dim& extent) {
  const auto edge = [&](int64_t i) {
    const Array scaled = select(box, 0, i) * n.number("spatial_scale", 1);
    return sign(scaled) * floor(abs(scaled) + 0.5);
  };
  const Array bin = maximum(edge(4 - axis) - edge(2 - axis) + 1, 1) / bins;
  const Array which = unsqueeze(cast(nn::iota(n.builder(), bins), box.dtype()), {1});
  const auto within = [&](const Array& x) {
    return cast(clip(x + edge(2 - axis), 0, extent), kIndex);
  };
  const Array first = within(floor(which * bin));
  const Array end = within(ceil((which + 1) * bin));
  const Dim most =
      n.builder().read(reduce_all(ScalarOp::Max, end - first).value(), {1, kMaxExtent});
  return where(less(first, end), minimum(first + nn::iota(n.builder(), most), end - 1), -1);
}

Array max_roi_pool(const Node& n) {
  const Array x = move_axis(widen(n.of_rank("X", 4)), 1, -1);
  const Ints& bins = n.get<Ints>("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) fail("pooled_shape is {}", to_string(bins));
  const auto region = [&](const Arrays& now) {
    const Array rows = unsqueeze(bin_positions(n, now[0], 0, bins[0], x.extent(1)), {2, 3});
    const Array columns = bin_positions(n, now[0], 1, bins[1], x.extent(2));
    return Arrays{reduce(ScalarOp::Max, gather(x, {now[1], rows, columns}), {1, 3})};
  };
  const Array boxes = widen(n.of_rank("rois", 2));
  const Arrays regions{boxes, checked_positions(cast(select(boxes, 1, 0), kIndex), x.extent(0))};
  return cast(move_axis(nn::scan({0, boxes.extent(0)}, regions, region)[0], -1, 1), n["X"].dtype());
}

// ---- NonMaxSuppression

/// Gives each box as its low corner and then its high one.
Array corners_of(const Node& n, const Array& boxes) {
  const Array first = slice(boxes, -1, 0, 2);
  const Array second = slice(boxes, -1, 2, 2);
  if (n.flag("center_point_box")) return nn::concat({first - second / 2, first + second / 2}, -1);
  return nn::concat({minimum(first, second), maximum(first, second)}, -1);
}

Array non_max_suppression(const Node& n) {
  const auto is_given = [&](std::string_view input) {
    return n.has_input(input) && product(n[input].shape()) != 0;
  };
  const auto threshold = [&](std::string_view input, double otherwise) {
    return is_given(input)
               ? n.scalar_input(input)
               : nn::scalar(n.builder(), Scalar::from_double(DataType::Float32, otherwise));
  };
  const Array scores = n.of_rank("scores", 3);
  const Array boxes = reshape(widen(n["boxes"]), {scores.extent(0), scores.extent(2), 4});
  Dim most = is_given("max_output_boxes_per_class") ? n.dim("max_output_boxes_per_class") : 0;
  most =
      most.as_constant() ? std::clamp<int64_t>(most.constant_term(), 0, kMaxExtent) : max(most, 0);
  const Array kept = suppress(corners_of(n, boxes), scores, threshold("iou_threshold", 0),
                              threshold("score_threshold", std::nan("")), most);
  const Array found = nonzero(greater_equal(kept, 0));
  const Arrays places = map_each(sequence(0, 3), [&](int64_t i) { return select(found, 0, i); });
  return nn::stack({places[0], places[1], gather(kept, places)}, 1);
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", "theta size", "align_corners", affine_grid},
      {"DeformConv", "X W offset B mask", "dilations group kernel_shape offset_group pads strides",
       deformable_conv},
      {"GridSample", "X grid", "align_corners mode padding_mode", grid_sample},
      {"MaxRoiPool", "X rois", "pooled_shape spatial_scale", max_roi_pool},
      {"NonMaxSuppression", "boxes scores max_output_boxes_per_class iou_threshold score_threshold",
       "center_point_box", non_max_suppression},
      {"RoiAlign", "X rois batch_indices",
       "coordinate_transformation_mode mode output_height output_width sampling_ratio "
       "spatial_scale",
       roi_align},
      {"com.microsoft.GridSample", "X grid", "align_corners mode padding_mode", grid_sample},
  };
}

}  // namespace minitvm::onnx
