// Resize and Upsample, one axis at a time.

#include <cmath>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"
#include "onnx/ops/window.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kExact = DataType::Float64;

struct Stretch {
  int64_t axis = 0;
  Dim from;
  Dim to;
  /// A float64 scalar. Without one, the scale is to / from.
  std::optional<Array> scale;
  /// The scale, if it is known to be a whole number.
  std::optional<int64_t> times;
  /// For tf_crop_and_resize, the shares of the axis at which the result starts and ends.
  Arrays region;
};

std::string_view mode_of(const Node& n) { return n.choice("mode", {"nearest", "linear", "cubic"}); }

std::string_view transformation_of(const Node& n) {
  if (n.opset() < 11) return "asymmetric";
  return n.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

std::string_view rounding_of(const Node& n) {
  if (n.opset() < 11) return "floor";
  return n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

/// Where in the input each element of the result lies, as float32. Which element is nearest often
/// hangs on the last bit, so each quotient is rounded once, as if computed in float32 exactly.
Array source_positions(const Node& n, const Stretch& stretch) {
  const auto rounded = [](const Array& x) { return cast(x, DataType::Float32); };
  const auto unscaled = [&](const Array& x) {
    return rounded(stretch.scale ? x / *stretch.scale : x * stretch.from / stretch.to);
  };
  const std::string_view transformation = transformation_of(n);
  const Array place = cast(nn::iota(n.builder(), stretch.to), kExact);
  if (transformation == "asymmetric") return unscaled(place);
  if (transformation == "align_corners") {
    return rounded(place * (stretch.from - 1) / max(stretch.to - 1, 1));
  }
  if (transformation == "tf_crop_and_resize") {
    const Array share =
        where(equal(nn::scalar(n.builder(), stretch.to), 1), 0.5, place / max(stretch.to - 1, 1));
    return rounded((stretch.region[0] + share * (stretch.region[1] - stretch.region[0])) *
                   (stretch.from - 1));
  }
  if (transformation == "tf_half_pixel_for_nn") return unscaled(place + 0.5);
  const Array centred = unscaled(place + 0.5) - 0.5;
  if (transformation == "pytorch_half_pixel") return centred * min(stretch.to - 1, 1);
  if (transformation == "half_pixel" || !stretch.scale) return centred;
  return centred + rounded((stretch.from - stretch.to / *stretch.scale) / 2);
}

Array nearest(const Node& n, const Array& position, const Stretch& stretch) {
  const std::string_view rounding = rounding_of(n);
  if (n.opset() < 11 && stretch.scale) {
    return where(less(*stretch.scale, 1), ceil(position), floor(position));
  }
  if (rounding == "floor") return floor(position);
  if (rounding == "ceil") return ceil(position);
  return rounding == "round_prefer_floor" ? ceil(position - 0.5) : floor(position + 0.5);
}

/// The weight of an element at a distance of at most 1 (linear) or 2 (cubic).
Array weight_at(const Node& n, const Array& distance) {
  return mode_of(n) == "linear" ? 1 - distance
                                : cubic_weight(distance, n.number("cubic_coeff_a", -0.75));
}

int64_t reach_of(const Node& n) { return mode_of(n) == "linear" ? 1 : 2; }

Array elements_at(const Array& x, const Array& places, const Stretch& stretch) {
  return take(x, clip(cast(places, DataType::Int64), 0, stretch.from - 1), stretch.axis);
}

Array inside_only(const Node& n, const Array& weight, const Array& place, const Stretch& stretch) {
  if (!n.flag("exclude_outside")) return weight;
  return where(less(place, 0) | greater_equal(place, stretch.from), 0, weight);
}

/// The kernel is stretched by as much as the axis shrinks.
Array antialiased(const Node& n, const Array& x, const Array& positions, const Stretch& stretch) {
  const Array ratio =
      stretch.scale.value_or(nn::scalar(n.builder(), stretch.to, kExact) / stretch.from);
  const Dim reach =
      max(ceildiv(2 * reach_of(n) * stretch.from, max(2 * stretch.to - 1, 1)), reach_of(n));
  const Array position = unsqueeze(positions, {1});
  const Array place =
      floor(position) + cast(nn::iota(n.builder(), 2 * reach) - (reach - 1), position.dtype());
  const Array distance = abs(position - place) * cast(minimum(ratio, 1), position.dtype());
  const Array weights =
      inside_only(n, weight_at(n, minimum(distance, reach_of(n))), place, stretch);
  const Array shares = cast(weights / sum(weights, {1}, nn::Keep::Axes), x.dtype());
  const Array terms =
      elements_at(x, place, stretch) * unsqueeze(shares, sequence(2, x.rank() + 1 - stretch.axis));
  return sum(terms, {stretch.axis + 1});
}

Array interpolated(const Node& n, const Array& x, const Array& position, const Stretch& stretch) {
  if (mode_of(n) == "nearest") return elements_at(x, nearest(n, position, stretch), stretch);
  if (n.flag("antialias")) return antialiased(n, x, position, stretch);
  std::optional<Array> total;
  std::optional<Array> total_weight;
  for (int64_t offset = 1 - reach_of(n); offset <= reach_of(n); ++offset) {
    const Array place = floor(position) + offset;
    const Array share = inside_only(n, weight_at(n, abs(position - place)), place, stretch);
    const Array weight = along(cast(share, x.dtype()), stretch.axis, x.rank());
    const Array term = elements_at(x, place, stretch) * weight;
    total = total ? *total + term : term;
    total_weight = total_weight ? *total_weight + weight : weight;
  }
  return n.flag("exclude_outside") ? *total / *total_weight : *total;
}

bool only_repeats(const Node& n) {
  if (mode_of(n) != "nearest") return false;
  if (transformation_of(n) == "asymmetric") return rounding_of(n) == "floor";
  return transformation_of(n) == "half_pixel" && rounding_of(n).starts_with("round");
}

Array resize_axis(const Node& n, const Array& x, const Stretch& stretch) {
  if (stretch.times == 1 && stretch.region.empty()) return x;
  if (stretch.times && only_repeats(n)) return repeat(x, stretch.axis, *stretch.times);
  n.builder().require(
      {at_most(1, stretch.from) | at_most(stretch.to, 0), "an axis to enlarge is empty"});
  const Array position = source_positions(n, stretch);
  const Array result = interpolated(n, x, position, stretch);
  if (stretch.region.empty()) return result;
  const Array is_outside = less(position, 0) | greater(position, stretch.from - 1);
  return where(along(is_outside, stretch.axis, x.rank()), n.number("extrapolation_value", 0),
               result);
}

Stretch to_size(const Node& n, int64_t axis, const Dim& size) {
  Stretch stretch{axis, n[0].extent(axis), size};
  const auto times = stretch.from == 0 ? std::nullopt : floordiv(size, stretch.from).as_constant();
  if (times > 0 && stretch.from * *times == size) stretch.times = times;
  return stretch;
}

Stretch by_scale(const Node& n, int64_t axis, const Array& scale, std::optional<float> known) {
  const Dim& from = n[0].extent(axis);
  if (known && !(*known > 0 && *known < static_cast<float>(kMaxExtent)))
    fail("a scale is {}", *known);
  if (known && *known == std::floor(*known))
    return to_size(n, axis, from * static_cast<int64_t>(*known));
  if (known && from.as_constant()) {
    const float size = *known * static_cast<float>(from.constant_term());
    return {axis, from, Scalar::from_double(DataType::Int64, size).to_int(), cast(scale, kExact)};
  }
  const Dim to = n.builder().read(cast(scale * from, DataType::Int64).value(), {0, kMaxExtent});
  return {axis, from, to, cast(scale, kExact)};
}

/// By the one scale at which all axes fit into the sizes, or cover them.
std::vector<Stretch> in_proportion(const Node& n, const Ints& axes, const Dims& sizes,
                                   bool must_fit) {
  std::optional<Array> scale;
  std::optional<Dims> counts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& from = n[0].extent(axes[i]);
    const Array ratio = nn::scalar(n.builder(), sizes[i], kExact) / from;
    scale = nn::map(must_fit ? ScalarOp::Min : ScalarOp::Max, {scale.value_or(ratio), ratio});
    Dims rounded = map_each(axes, [&](int64_t axis) {
      return floordiv(2 * sizes[i] * n[0].extent(axis) + from, max(2 * from, 1));
    });
    for (size_t j = 0; counts && j < axes.size(); ++j) {
      rounded[j] = must_fit ? min(rounded[j], (*counts)[j]) : max(rounded[j], (*counts)[j]);
    }
    counts = rounded;
  }
  return map_each(sequence(0, axes.size()), [&](int64_t i) {
    return Stretch{axes[i], n[0].extent(axes[i]), counts.value()[i], scale};
  });
}

std::vector<Stretch> stretches_of(const Node& n) {
  const Ints axes = nn::wrap_axes(n.integers("axes", sequence(0, n[0].rank())), n[0].rank());
  const auto expect_per_axis = [&](const Dim& count) {
    if (count != std::ssize(axes))
      fail("{} scales or sizes for {} axes", to_string(count), axes.size());
  };
  const Ints each = sequence(0, axes.size());
  if (n.has_input(3) && n[3].shape() != Dims{0}) {
    const std::string_view policy =
        n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const Dims sizes = n.shape(3);
    expect_per_axis(std::ssize(sizes));
    if (policy != "stretch") return in_proportion(n, axes, sizes, policy == "not_larger");
    return map_each(each, [&](int64_t i) { return to_size(n, axes[i], sizes[i]); });
  }
  if (n.has("scales")) {
    const auto& scales = n.get<std::vector<double>>("scales");
    expect_per_axis(std::ssize(scales));
    return map_each(each, [&](int64_t i) {
      const Array scale =
          nn::scalar(n.builder(), Scalar::from_double(DataType::Float32, scales[i]));
      return by_scale(n, axes[i], scale, scales[i]);
    });
  }
  const size_t input = n.opset() < 11 ? 1 : 2;
  expect_per_axis(product(n[input].shape()));
  const Contents& known = n.contents(input);
  return map_each(each, [&](int64_t i) {
    const auto* number = known ? std::get_if<Scalar>(&(*known)[i]) : nullptr;
    if (number == nullptr) return by_scale(n, axes[i], select(n[input], 0, i), std::nullopt);
    return by_scale(n, axes[i], nn::scalar(n.builder(), *number), number->to_double());
  });
}

Array resize(const Node& n) {
  const bool blends = mode_of(n) != "nearest";
  if (blends && !is_float(n[0].dtype()))
    fail("interpolating {} is not supported", name_of(n[0].dtype()));
  std::vector<Stretch> stretches = stretches_of(n);
  const auto count = std::ssize(stretches);
  for (int64_t i = 0; transformation_of(n) == "tf_crop_and_resize" && i < count; ++i) {
    const Array region = select(reshape(cast(n[1], kExact), {2, count}), 1, i);
    stretches[i].region = {select(region, 0, 0), select(region, 0, 1)};
  }
  Array x = blends ? widen(n[0]) : n[0];
  for (const Stretch& stretch : stretches) x = resize_axis(n, x, stretch);
  return cast(x, n[0].dtype());
}

}  // namespace

Array cubic_weight(const Array& distance, double a) {
  const Array inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return where(less_equal(distance, 1), inner,
               a * (((distance - 5) * distance + 8) * distance - 4));
}

Operators resize_operators() {
  return {
      {"Resize", 4,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       resize},
      {"Upsample", 2, "mode scales", resize},
  };
}

}  // namespace minitvm::onnx
