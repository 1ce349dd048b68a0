// At its highest level of optimization, ONNX Runtime stores images as [batch, channels / block,
// height, width, block], where a block fills a vector register. It still gives them the shape
// [batch, channels, height, width]. Each operator here undoes that layout, does its usual work, and
// applies the layout again, so that the ordinary nodes between them see what they expect.

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

constexpr std::string_view kNchwcDomain = "com.microsoft.nchwc";
constexpr int64_t kNarrowBlock = 8;
constexpr int64_t kWideBlock = 16;

/// Gives the block that the channels of a convolution allow, if only one does.
std::optional<int64_t> block_implied_by(const Scope& scope, const proto::Node& conv) {
  if (conv.domain != kNchwcDomain || conv.op_type != "Conv" || conv.inputs.size() < 2) return {};
  const std::optional<Ints> filter = as_constants(scope.find(conv.inputs[1]).type.shape);
  if (!filter || filter->size() != 4 || conv.outputs.empty()) return {};
  // Channels are padded to whole blocks, except for an input that has fewer than one.
  const int64_t outputs = (*filter)[0], inputs = (*filter)[1];
  if (inputs > kNarrowBlock && inputs < kWideBlock) return kWideBlock;
  if (outputs % kWideBlock != 0 || (inputs > kWideBlock && inputs % kWideBlock != 0)) {
    return kNarrowBlock;
  }
  for (const proto::Node& user : scope.graph().nodes) {
    const auto kept = user.attributes.find("channels");
    if (kept == user.attributes.end() || !contains(user.inputs, conv.outputs[0])) continue;
    const auto* channels = std::get_if<int64_t>(&kept->second);
    if (channels != nullptr && *channels <= outputs - kNarrowBlock) return kWideBlock;
  }
  return {};
}

/// The file does not record the block, and a wrong guess would give wrong results without an error.
int64_t block_of(const Node& n) {
  for (const proto::Node& node : n.scope().graph().nodes) {
    if (const auto block = block_implied_by(n.scope(), node)) return *block;
  }
  refuse(
      "the file does not tell which processor its weights are laid out for. Use the original "
      "model, or one saved at the level ORT_ENABLE_EXTENDED");
}

Array from_channel_blocks(const Array& x, int64_t block) {
  if (x.rank() != 4) fail("{} is not an image", to_string(x.type()));
  const Dims& shape = x.shape();
  const Array stored = reshape(x, {shape[0], floordiv(shape[1], block), shape[2], shape[3], block});
  return reshape(move_axis(stored, 4, 2), shape);
}

Array in_channel_blocks(const Array& x, int64_t block) {
  const Dims& shape = x.shape();
  const Array split = reshape(x, {shape[0], floordiv(shape[1], block), block, shape[2], shape[3]});
  return reshape(move_axis(split, 2, 4), shape);
}

/// Builds the node as the ordinary operator that has the same inputs and attributes.
Array as_operator(const Node& n, std::string_view name) {
  const auto& build = find_operator({.op_type = name})->build;
  return std::visit([&](auto function) { return Arrays{function(n)}[0]; }, build);
}

Array blocked_conv(const Node& n) {
  const int64_t block = block_of(n);
  const Array filter = n.of_rank("W", 4);
  const Dims& shape = filter.shape();
  // A filter is stored in blocks of its outputs, and of its inputs too if it has enough.
  const int64_t inner = always(at_most(block, shape[1])) ? block : 1;
  const Array stored = reshape(filter, {floordiv(shape[0], block), floordiv(shape[1], inner),
                                        shape[2], shape[3], inner, block});
  Node plain = n;
  if (inner == block || n.integer("group", 1) > 1) {
    plain.replace_input(0, from_channel_blocks(n["X"], block));
  }
  plain.replace_input(1, reshape(transpose(stored, {0, 5, 1, 4, 2, 3}), shape));
  if (n.has_input("Z")) plain.replace_input(3, from_channel_blocks(n["Z"], block));
  return in_channel_blocks(as_operator(plain, "com.microsoft.FusedConv"), block);
}

Array blocked_pool(const Node& n) {
  const int64_t block = block_of(n);
  Node plain = n;
  plain.replace_input(0, from_channel_blocks(n["X"], block));
  return in_channel_blocks(as_operator(plain, n.message().op_type), block);
}

Array upsampled_linearly(const Node& n, const Array& x, int64_t axis, int64_t scale) {
  const std::string_view mode =
      n.choice("coordinate_transformation_mode", {"asymmetric", "half_pixel", "align_corners"});
  const Dim last = x.extent(axis) - 1;
  Array place = cast(nn::iota(n.builder(), x.extent(axis) * scale), x.dtype());
  if (mode == "align_corners") {
    place = place * last / max(place.extent(0) - 1, 1);
  } else {
    place = clip(mode == "half_pixel" ? (place + 0.5) / scale - 0.5 : place / scale, 0, last);
  }
  const Array below = cast(place, DataType::Int64);
  const Array share = along(place - floor(place), axis, x.rank());
  return take(x, below, axis) * (1 - share) + take(x, minimum(below + 1, last), axis) * share;
}

Array blocked_upsample(const Node& n) {
  const Ints& scales = n.get<Ints>("scales");
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1 || scales[2] < 1 || scales[3] < 1) {
    fail("its scales are {}", to_string(scales));
  }
  const int64_t block = block_of(n);
  const bool is_linear = n.choice("mode", {"nearest", "linear"}) == "linear";
  Array x = from_channel_blocks(n["X"], block);
  for (const int64_t axis : {3, 2}) {
    x = is_linear ? upsampled_linearly(n, x, axis, scales[axis]) : repeat(x, axis, scales[axis]);
  }
  return in_channel_blocks(x, block);
}

Array reorder_input(const Node& n) {
  const int64_t block = block_of(n);
  const Array x = move_axis(n.of_rank("X", 4), n.flag("channels_last") ? 3 : 1, 1);
  const Dim missing = ceildiv(x.extent(1), block) * block - x.extent(1);
  return in_channel_blocks(pad(x, 1, 0, missing, nn::scalar(n.builder(), 0, x.dtype())), block);
}

Array reorder_output(const Node& n) {
  const Array x = slice(from_channel_blocks(n["X"], block_of(n)), 1, 0, n.positive("channels"));
  return move_axis(x, 1, n.flag("channels_last") ? 3 : 1);
}

}  // namespace

Operators microsoft_nchwc_operators() {
  return {
      {"com.microsoft.nchwc.AveragePool", "X",
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", blocked_pool},
      {"com.microsoft.nchwc.Conv", "X W B Z",
       "activation activation_params auto_pad dilations group kernel_shape pads strides",
       blocked_conv},
      {"com.microsoft.nchwc.GlobalAveragePool", "X", "", blocked_pool},
      {"com.microsoft.nchwc.GlobalMaxPool", "X", "", blocked_pool},
      {"com.microsoft.nchwc.MaxPool", "X",
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", blocked_pool},
      {"com.microsoft.nchwc.ReorderInput", "X", "channels_last", reorder_input},
      {"com.microsoft.nchwc.ReorderOutput", "X", "channels channels_last", reorder_output},
      {"com.microsoft.nchwc.Upsample", "X", "coordinate_transformation_mode mode scales",
       blocked_upsample},
  };
}

}  // namespace minitvm::onnx
