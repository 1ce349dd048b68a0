// Resize and Upsample are built one axis at a time.

#include <cmath>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/window.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kExact = DataType::Float64;

/// How one axis is resized.
struct AxisResize {
  int64_t axis = 0;
  Dim from;
  Dim to;
  /// The scale is a float64 scalar. If there is none, it is to / from.
  std::optional<Array> scale;
  /// This is the scale, if it is known to be a whole number.
  std::optional<int64_t> times;
  /// For tf_crop_and_resize, these are the fractions of the axis at which the result starts and
  /// ends.
  Arrays region;
};

/// Before opset 11, Resize was Upsample under another name.
bool is_upsample(const Node& n) { return n.opset() < 11 || n.message().op_type == "Upsample"; }

std::string_view mode_of(const Node& n) { return n.choice("mode", {"nearest", "linear", "cubic"}); }

std::string_view transformation_of(const Node& n) {
  if (is_upsample(n)) return "asymmetric";
  return n.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

std::string_view rounding_of(const Node& n) {
  if (is_upsample(n)) return "floor";
  return n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

/// Gives the float32 position in the input of each element of the result. Which element is nearest
/// often depends on the last bit, so each quotient is rounded once, as if computed in float32
/// exactly.
Array source_positions(const Node& n, const AxisResize& spec) {
  const auto rounded = [](const Array& x) { return cast(x, DataType::Float32); };
  const auto unscaled = [&](const Array& x) {
    return rounded(spec.scale ? x / *spec.scale : x * spec.from / spec.to);
  };
  const std::string_view transformation = transformation_of(n);
  const Array place = cast(nn::iota(n.builder(), spec.to), kExact);
  if (transformation == "asymmetric") return unscaled(place);
  if (transformation == "align_corners") {
    return rounded(place * (spec.from - 1) / max(spec.to - 1, 1));
  }
  if (transformation == "tf_crop_and_resize") {
    const Array share =
        where(equal(nn::scalar(n.builder(), spec.to), 1), 0.5, place / max(spec.to - 1, 1));
    return rounded((spec.region[0] + share * (spec.region[1] - spec.region[0])) * (spec.from - 1));
  }
  if (transformation == "tf_half_pixel_for_nn") return unscaled(place + 0.5);
  const Array centred = unscaled(place + 0.5) - 0.5;
  if (transformation == "pytorch_half_pixel") return centred * min(spec.to - 1, 1);
  if (transformation == "half_pixel" || !spec.scale) return centred;
  return centred + rounded((spec.from - spec.to / *spec.scale) / 2);
}

Array nearest(const Node& n, const Array& position, const AxisResize& spec) {
  const std::string_view rounding = rounding_of(n);
  if (is_upsample(n) && spec.scale) {
    return where(less(*spec.scale, 1), ceil(position), floor(position));
  }
  if (rounding == "floor") return floor(position);
  if (rounding == "ceil") return ceil(position);
  return rounding == "round_prefer_floor" ? ceil(position - 0.5) : floor(position + 0.5);
}

/// Gives the weight of an element at a distance of at most 1 (linear) or 2 (cubic).
Array weight_at(const Node& n, const Array& distance) {
  return mode_of(n) == "linear" ? 1 - distance
                                : cubic_weight(distance, n.number("cubic_coeff_a", -0.75));
}

int64_t reach_of(const Node& n) { return mode_of(n) == "linear" ? 1 : 2; }

Array elements_at(const Array& x, const Array& places, const AxisResize& spec) {
  return take(x, clip(cast(places, DataType::Int64), 0, spec.from - 1), spec.axis);
}

Array inside_only(const Node& n, const Array& weight, const Array& place, const AxisResize& spec) {
  if (!n.flag("exclude_outside")) return weight;
  return where(less(place, 0) | greater_equal(place, spec.from), 0, weight);
}

/// Antialiasing widens the filter by as much as the axis shrinks.
Array antialiased(const Node& n, const Array& x, const Array& positions, const AxisResize& spec) {
  const Array ratio = spec.scale.value_or(nn::scalar(n.builder(), spec.to, kExact) / spec.from);
  const Dim reach = max(ceildiv(2 * reach_of(n) * spec.from, max(2 * spec.to - 1, 1)), reach_of(n));
  const Array position = unsqueeze(positions, {1});
  const Array place =
      floor(position) + cast(nn::iota(n.builder(), 2 * reach) - (reach - 1), position.dtype());
  const Array distance = abs(position - place) * cast(minimum(ratio, 1), position.dtype());
  const Array weights = inside_only(n, weight_at(n, minimum(distance, reach_of(n))), place, spec);
  const Array normalized = cast(weights / sum(weights, {1}, nn::Keep::Axes), x.dtype());
  const Array terms =
      elements_at(x, place, spec) * unsqueeze(normalized, sequence(2, x.rank() + 1 - spec.axis));
  return sum(terms, {spec.axis + 1});
}

Array interpolated(const Node& n, const Array& x, const Array& position, const AxisResize& spec) {
  if (mode_of(n) == "nearest") return elements_at(x, nearest(n, position, spec), spec);
  if (n.flag("antialias")) return antialiased(n, x, position, spec);
  std::optional<Array> total;
  std::optional<Array> total_weight;
  for (int64_t offset = 1 - reach_of(n); offset <= reach_of(n); ++offset) {
    const Array place = floor(position) + offset;
    const Array share = inside_only(n, weight_at(n, abs(position - place)), place, spec);
    const Array weight = along(cast(share, x.dtype()), spec.axis, x.rank());
    const Array term = elements_at(x, place, spec) * weight;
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

Array resize_axis(const Node& n, const Array& x, const AxisResize& spec) {
  if (spec.times == 1 && spec.region.empty()) return x;
  if (spec.times && only_repeats(n)) return repeat(x, spec.axis, *spec.times);
  n.builder().require({at_most(1, spec.from) | at_most(spec.to, 0), "an axis to enlarge is empty"});
  const Array position = source_positions(n, spec);
  const Array result = interpolated(n, x, position, spec);
  if (spec.region.empty()) return result;
  const Array is_outside = less(position, 0) | greater(position, spec.from - 1);
  return where(along(is_outside, spec.axis, x.rank()), n.number("extrapolation_value", 0), result);
}

AxisResize to_size(const Node& n, int64_t axis, const Dim& size) {
  AxisResize spec{axis, n["X"].extent(axis), size};
  const auto times = spec.from == 0 ? std::nullopt : floordiv(size, spec.from).as_constant();
  if (times > 0 && spec.from * *times == size) spec.times = times;
  return spec;
}

AxisResize by_scale(const Node& n, int64_t axis, const Array& scale, std::optional<float> known) {
  const Dim& from = n["X"].extent(axis);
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

/// Keeps the aspect ratio, by using the one scale at which all axes fit into the sizes, or cover
/// them.
std::vector<AxisResize> in_proportion(const Node& n, const Ints& axes, const Dims& sizes,
                                      bool must_fit) {
  std::optional<Array> scale;
  std::optional<Dims> counts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& from = n["X"].extent(axes[i]);
    const Array ratio = nn::scalar(n.builder(), sizes[i], kExact) / from;
    scale = nn::map(must_fit ? ScalarOp::Min : ScalarOp::Max, {scale.value_or(ratio), ratio});
    Dims rounded = map_each(axes, [&](int64_t axis) {
      return floordiv(2 * sizes[i] * n["X"].extent(axis) + from, max(2 * from, 1));
    });
    for (size_t j = 0; counts && j < axes.size(); ++j) {
      rounded[j] = must_fit ? min(rounded[j], (*counts)[j]) : max(rounded[j], (*counts)[j]);
    }
    counts = rounded;
  }
  return map_each(sequence(0, axes.size()), [&](int64_t i) {
    return AxisResize{axes[i], n["X"].extent(axes[i]), counts.value()[i], scale};
  });
}

std::vector<AxisResize> axis_resizes(const Node& n) {
  const Ints axes = nn::wrap_axes(n.integers("axes", sequence(0, n["X"].rank())), n["X"].rank());
  const auto expect_per_axis = [&](const Dim& count) {
    if (count != std::ssize(axes))
      fail("{} scales or sizes for {} axes", to_string(count), axes.size());
  };
  const Ints each = sequence(0, axes.size());
  if (n.has_input("sizes") && n["sizes"].shape() != Dims{0}) {
    const std::string_view policy =
        n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const Dims sizes = n.shape("sizes");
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
  expect_per_axis(product(n["scales"].shape()));
  const Contents& known = n.contents("scales");
  return map_each(each, [&](int64_t i) {
    const auto* number = known ? std::get_if<Scalar>(&(*known)[i]) : nullptr;
    if (number == nullptr) return by_scale(n, axes[i], select(n["scales"], 0, i), std::nullopt);
    return by_scale(n, axes[i], nn::scalar(n.builder(), *number), number->to_double());
  });
}

Array resize(const Node& n) {
  const bool blends = mode_of(n) != "nearest";
  const DataType dtype = n["X"].dtype();
  if (blends && dtype == DataType::Bool) fail("bools cannot be interpolated");
  std::vector<AxisResize> resizes = axis_resizes(n);
  const auto count = std::ssize(resizes);
  for (int64_t i = 0; transformation_of(n) == "tf_crop_and_resize" && i < count; ++i) {
    const Array region = select(reshape(cast(n["roi"], kExact), {2, count}), 1, i);
    resizes[i].region = {select(region, 0, 0), select(region, 0, 1)};
  }
  const DataType real = is_float(dtype)      ? widened(dtype)
                        : size_of(dtype) < 4 ? DataType::Float32
                                             : kExact;
  Array x = blends ? cast(n["X"], real) : n["X"];
  for (const AxisResize& spec : resizes) x = resize_axis(n, x, spec);
  if (!blends || is_float(dtype)) return cast(x, dtype);
  // ONNX Runtime truncates a linear blend, and rounds any other. The weights of equal neighbours
  // may add up to just under 1, which must not cost them a whole step.
  constexpr double kSlack = 1e-4;
  const bool truncates = mode_of(n) == "linear" && !n.flag("antialias");
  return cast(truncates ? x + where(less(x, 0), -kSlack,
                                    nn::full(n.builder(), {}, Scalar::from_double(real, kSlack)))
                        : round(x),
              dtype);
}

}  // namespace

Array cubic_weight(const Array& distance, double a) {
  const Array inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return where(less_equal(distance, 1), inner,
               a * (((distance - 5) * distance + 8) * distance - 4));
}

Operators resize_operators() {
  return {
      {"Resize",
       "X roi scales sizes",
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       resize,
       Trait::None,
       {11, "X scales"}},
      {"Upsample", "X scales", "mode scales", resize},
  };
}

}  // namespace minitvm::onnx
