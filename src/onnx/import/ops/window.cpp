#include "onnx/import/ops/window.h"

#include <algorithm>

#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

Ints per_axis(const Node& n, std::string_view name, size_t count, int64_t least) {
  Ints values = n.integers(name, Ints(count, least));
  if (values.size() != count) fail("'{}' has {} values, not {}", name, values.size(), count);
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least; })) {
    fail("'{}' is {}, and no value may be below {}", name, to_string(values), least);
  }
  return values;
}

std::string_view auto_pad(const Node& n) {
  return n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// Reads the strides, dilations and explicit pads. It leaves SAME padding to the caller.
nn::Sliding given_sliding(const Node& n, const Array& x, const Dims& window) {
  const size_t spatial = spatial_axes(x).size();
  if (window.size() != spatial) {
    fail("the window {} does not fit {}", to_string(window), to_string(x.type()));
  }
  Dims pads = to_dims(per_axis(n, "pads", 2 * spatial, 0));
  if (auto_pad(n) == "VALID") pads.assign(2 * spatial, 0);
  return {per_axis(n, "strides", spatial, 1), per_axis(n, "dilations", spatial, 1),
          part(pads, 0, spatial), part(pads, spatial)};
}

/// Divides padding between the ends of an axis. Any that is negative goes to the far end.
void divide_padding(const Node& n, nn::Sliding& sliding, size_t i, const Dim& total) {
  sliding.low[i] = floordiv(max(total, 0) + (auto_pad(n) == "SAME_UPPER" ? 0 : 1), 2);
  sliding.high[i] = total - sliding.low[i];
}

Dims window_of(const Array& filter) { return pick(filter.shape(), spatial_axes(filter)); }

Array transposed_convolution(const Node& n) {
  const Dims window = window_of(n["W"]);
  nn::Sliding sliding = given_sliding(n, n["X"], window);
  const Ints extra = per_axis(n, "output_padding", window.size(), 0);
  Ints wanted = n.integers("output_shape", {});
  if (wanted.size() == n["X"].rank()) wanted = part(wanted, 2);
  if (!wanted.empty() && wanted.size() != window.size()) {
    fail("'output_shape' has {} values, not {}", wanted.size(), window.size());
  }
  for (size_t i = 0; i < window.size(); ++i) {
    const Dim& extent = n["X"].shape()[i + 2];
    const Dim whole = (extent - 1) * sliding.strides[i] +
                      nn::window_span(window[i], sliding.dilations[i]) + extra[i];
    if (!wanted.empty()) {
      divide_padding(n, sliding, i, whole - wanted[i]);
    } else if (auto_pad(n).starts_with("SAME")) {
      divide_padding(n, sliding, i, whole - extent * sliding.strides[i]);
    }
    sliding.high[i] += -extra[i];
  }
  return conv_transpose(n["X"], n["W"], n.optional_input("B"), sliding, n.integer("group", 1));
}

/// Converts row-major positions to ones in which the order of the spatial axes is reversed.
Array column_major(const Array& positions, const Dims& shape) {
  const Dim plane = product(part(shape, 2));
  Array result = positions / plane * plane;
  for (size_t i = 2; i < shape.size(); ++i) {
    result =
        result + positions / product(part(shape, i + 1)) % shape[i] * product(part(shape, 2, i));
  }
  return result;
}

Arrays max_pooling(const Node& n) {
  const Array result = max_pool(n["X"], pooling_of(n, n["X"]));
  if (!n.wants_output(1)) return {result};
  const Array positions = max_pool_positions(n["X"], pooling_of(n, n["X"]));
  return {result, n.flag("storage_order") ? column_major(positions, n["X"].shape()) : positions};
}

Array lp_norm(const Node& n, const std::function<Array(const Array&)>& add_up) {
  const auto p = static_cast<double>(n.integer("p", 2));
  return cast(norm_from(add_up(power(abs(widen(n["X"])), p)), p), n["X"].dtype());
}

Array lp_pooling(const Node& n) {
  return lp_norm(n, [&](const Array& x) { return sum_pool(x, pooling_of(n, n["X"])); });
}

Array global_lp_pooling(const Node& n) {
  return lp_norm(n, [](const Array& x) { return sum(x, spatial_axes(x), nn::Keep::Axes); });
}

Array max_unpooling(const Node& n) {
  const Dims window = to_dims(n.get<Ints>("kernel_shape"));
  const nn::Sliding sliding = given_sliding(n, n["X"], window);
  Dims shape = n["X"].shape();
  for (size_t i = 0; i < window.size(); ++i) {
    shape[i + 2] =
        (shape[i + 2] - 1) * sliding.strides[i] + window[i] - sliding.low[i] - sliding.high[i];
  }
  if (n.has_input("output_shape")) shape = n.shape("output_shape");
  const Array zeros = nn::full(n.builder(), {product(shape)}, Scalar::from_int(n["X"].dtype(), 0));
  return reshape(scatter(zeros, {checked_positions(n["I"], product(shape))}, n["X"]), shape);
}

Array columns_to_image(const Node& n) {
  const Dims image = n.shape("image_shape");
  const Dims window = to_dims(n.constants("block_shape"));
  const size_t spatial = image.size();
  if (window.size() != spatial)
    fail("the image has {} axes, and the block {}", spatial, window.size());
  const Ints strides = per_axis(n, "strides", spatial, 1);
  const Ints dilations = per_axis(n, "dilations", spatial, 1);
  const Dims pads = to_dims(per_axis(n, "pads", 2 * spatial, 0));
  Dims padded;
  Dims places;
  for (size_t i = 0; i < spatial; ++i) {
    padded.push_back(image[i] + pads[i] + pads[spatial + i]);
    places.push_back(floordiv(padded[i] - nn::window_span(window[i], dilations[i]), strides[i]) +
                     1);
  }
  const Array columns = widen(n.of_rank("input", 3));
  const Dims front{columns.extent(0), floordiv(columns.extent(1), max(product(window), 1))};
  const Array blocks = transpose(
      reshape(columns, joined(joined(front, window), places)),
      joined(joined({0, 1}, sequence(2 + spatial, 2 + (2 * spatial))), sequence(2, 2 + spatial)));
  Array result =
      nn::emit(ir::Unwindow{sequence(2, 2 + spatial), padded, strides, dilations}, {blocks});
  for (const int64_t i : sequence(0, spatial)) result = slice(result, i + 2, pads[i], image[i]);
  return cast(result, n["input"].dtype());
}

}  // namespace

Ints spatial_axes(const Array& x) {
  if (x.rank() < 2) fail("{} has no batch and channel axes", to_string(x.type()));
  return sequence(2, x.rank());
}

nn::Pooling pooling_of(const Node& n, const Array& x) {
  const Ints& sizes = n.get<Ints>("kernel_shape");
  return {sizes, sliding_of(n, x, to_dims(sizes)),
          n.flag("ceil_mode") && !auto_pad(n).starts_with("SAME")};
}

nn::Sliding sliding_of(const Node& n, const Array& x, const Dims& window) {
  nn::Sliding sliding = given_sliding(n, x, window);
  for (size_t i = 0; auto_pad(n).starts_with("SAME") && i < window.size(); ++i) {
    const Dim& extent = x.shape()[i + 2];
    const Dim last_start = (ceildiv(extent, sliding.strides[i]) - 1) * sliding.strides[i];
    divide_padding(n, sliding, i,
                   last_start + nn::window_span(window[i], sliding.dilations[i]) - extent);
  }
  return sliding;
}

Array convolve(const Node& n, const Array& x, const Array& filter, const std::optional<Array>& bias,
               std::optional<DataType> accumulator) {
  return conv(x, filter, bias, sliding_of(n, x, window_of(filter)), n.integer("group", 1),
              accumulator);
}

Operators window_operators() {
  return {
      {"AveragePool", "X",
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
       [](const Node& n) {
         return average_pool(n["X"], pooling_of(n, n["X"]), n.flag("count_include_pad"));
       }},
      {"Col2Im", "input image_shape block_shape", "dilations pads strides", columns_to_image},
      {"Conv", "X W B", "auto_pad dilations group kernel_shape pads strides",
       [](const Node& n) { return convolve(n, n["X"], n["W"], n.optional_input("B")); }},
      {"ConvTranspose", "X W B",
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
       transposed_convolution},
      {"GlobalAveragePool", "X", "",
       [](const Node& n) { return mean(n["X"], spatial_axes(n["X"]), nn::Keep::Axes); }},
      {"GlobalLpPool", "X", "p", global_lp_pooling},
      {"GlobalMaxPool", "X", "",
       [](const Node& n) {
         return reduce(ScalarOp::Max, n["X"], spatial_axes(n["X"]), nn::Keep::Axes);
       }},
      {"LpPool", "X", "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pooling},
      {"MaxPool", "X", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
       max_pooling},
      {"MaxUnpool", "X I output_shape", "kernel_shape pads strides", max_unpooling},
  };
}

}  // namespace minitvm::onnx
