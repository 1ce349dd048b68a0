// The steps here are those of support/io/image.h, so a library gives for a picture's bytes what
// `minitvm run` gives for its file.

#include <minitvm/image.h>

#include "graph/ir/rewriter.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "support/io/image.h"

namespace minitvm {
namespace {

using nn::Array;

constexpr DataType kPixel = DataType::Float32;

/// Mitchell and Netravali's family of cubic filters, at some distances from the centre.
Array cubic_filter(const Array& distance, double b, double c) {
  const Array x = abs(distance);
  const Array near =
      ((x * (12 - (9 * b) - (6 * c)) + ((12 * b) + (6 * c) - 18)) * x * x) + (6 - (2 * b));
  const Array far = ((x * (-b - (6 * c)) + ((6 * b) + (30 * c))) * x - ((12 * b) + (48 * c))) * x +
                    ((8 * b) + (24 * c));
  return where(less(x, 1), near, where(less(x, 2), far, 0)) / 6;
}

/// Resizes one axis. In shrinking, the filter widens so that every pixel counts.
Array resampled(const Array& pixels, int64_t axis, int64_t size) {
  ir::Builder& builder = pixels.builder();
  const Dim& length = pixels.extent(axis);
  const Array ratio = nn::scalar(builder, length, kPixel) / size;
  const Array stretch = maximum(ratio, 1);
  const Array centres = unsqueeze((cast(nn::iota(builder, size), kPixel) + 0.5) * ratio - 0.5, {1});
  const Array taps = cast(ceil(centres - 2 * stretch), DataType::Int64) +
                     nn::iota(builder, floordiv(4 * max(length, size), size) + 1);
  const Array distance = (cast(taps, kPixel) - centres) / stretch;
  const Array weights = where(less(ratio, 1), cubic_filter(distance, 0, 0.5),
                              cubic_filter(distance, 1.0 / 3, 1.0 / 3));
  const Array shares = weights / sum(weights, {1}, nn::Keep::Axes);
  const Array near = cast(take(pixels, clip(taps, 0, length - 1), axis), kPixel);
  return sum(near * unsqueeze(shares, sequence(2, pixels.rank() - axis + 1)), {axis + 1});
}

/// Gives whole numbers as floats. A picture that already has the size is left as it is.
Array stretched(const Array& bytes, io::ImageSize size) {
  ir::Builder& builder = bytes.builder();
  const auto [height, width] = size;
  builder.require(
      {at_most(1, bytes.extent(1)) & at_most(1, bytes.extent(2)), "the picture is empty"});
  const Array resized = round(clip(resampled(resampled(bytes, 1, height), 2, width), 0, 255));
  const Array corner =
      pad(bytes, {0, 0, 0, 0}, {0, height - bytes.extent(1), width - bytes.extent(2), 0},
          nn::scalar(builder, 0, DataType::UInt8));
  const Array fits = equal(nn::scalar(builder, bytes.extent(1)), height) &
                     equal(nn::scalar(builder, bytes.extent(2)), width);
  return where(fits, cast(corner, kPixel), resized);
}

Array prepared(const Array& bytes, const io::ImageFormat& format, DataType dtype) {
  const auto by_channel = [&](const std::vector<double>& numbers) {
    return cast(nn::constant(bytes.builder(), Tensor::of({std::ssize(numbers)}, numbers)), kPixel);
  };
  Array x = format.size ? stretched(bytes, *format.size) : cast(bytes, kPixel);
  if (!format.as_bytes) x = x / 255;
  if (!format.mean.empty()) x = x - by_channel(format.mean);
  if (!format.std.empty()) x = x / by_channel(format.std);
  return cast(format.channels_last ? x : move_axis(x, 3, 1), dtype);
}

TensorInfo image_input_of(const Graph& graph, const std::string& name) {
  const std::vector<TensorInfo> inputs = graph.inputs();
  const auto names = map_each(inputs, std::mem_fn(&TensorInfo::name));
  if (contains(names, name)) return inputs[index_of(names, name)];
  if (!name.empty()) fail("the model has no input named '{}'{}", name, suggestion(name, names));
  std::vector<TensorInfo> likely = inputs;
  std::erase_if(likely, std::not_fn(io::takes_images));
  if (likely.empty()) fail("no input of the model takes images; it has '{}'", join(names, "', '"));
  if (likely.size() > 1) {
    fail("the inputs '{}' could each take images, so name the one that does",
         join(map_each(likely, std::mem_fn(&TensorInfo::name)), "', '"));
  }
  return likely[0];
}

/// Where the model's height and width vary, the picture has those. Otherwise it has sizes of its
/// own.
Dims shape_of_bytes(const std::string& name, const Dims& declared, const io::ImageFormat& format) {
  const Dims area = format.size            ? Dims{Symbol(name + "_height"), Symbol(name + "_width")}
                    : format.channels_last ? part(declared, 1, 3)
                                           : part(declared, 2);
  return {declared[0], area[0], area[1], format.channels};
}

}  // namespace

Graph with_image_input(const Graph& graph, const ImageOptions& options) {
  expect_not_open(graph);
  const TensorInfo image = image_input_of(graph, options.input);
  const io::ImageFormat format = io::image_format(image, options.mean, options.std);
  ir::Module module = module_of(graph);
  const ir::Function& entry = module.entry();
  const size_t position =
      index_of(map_each(module.inputs, std::mem_fn(&ir::Input::name)), image.name);
  ir::Types types = entry.signature.params;
  types[position] =
      ir::Type::tensor(DataType::UInt8, shape_of_bytes(image.name, types[position].shape, format));

  ir::Builder builder;
  ir::Values arguments =
      map_each(types, [&](const ir::Type& type) { return builder.parameter(type); });
  builder.source = image.name;
  arguments[position] = prepared({builder, arguments[position]}, format, image.dtype).value();
  const ir::Values results = ir::Rewriter(entry, builder).splice(entry.body, arguments);
  module.functions[0] = builder.finish(entry.name, results);
  return graph_of(std::move(module));
}

}  // namespace minitvm
