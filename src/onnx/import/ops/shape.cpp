// These operators rearrange a tensor by its shape alone.

#include <algorithm>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "onnx/import/branches.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/sizes.h"
#include "support/symbolic/length.h"

namespace minitvm::onnx {
namespace {

/// Gives Reshape's result shape when some of `wanted` arrive as data, and so may turn out to be 0
/// or -1.
Dims resolve_at_run_time(const Node& n, const Dims& wanted) {
  const Dims& from = n["data"].shape();
  Dims given;
  Dim inferred_count;
  for (size_t i = 0; i < wanted.size(); ++i) {
    n.builder().require({at_most(-1, wanted[i]), "{} is no extent", {wanted[i]}});
    const Dim size = max(wanted[i], -wanted[i]);
    const bool may_copy = !n.flag("allowzero") && i < from.size();
    given.push_back(as_symbol(n.builder(), may_copy ? size + from[i] * max(1 - size, 0) : size));
    inferred_count += max(-wanted[i], 0);
  }
  n.builder().require({at_most(inferred_count, min(product(given), 1)),
                       "the -1 in the shape stands for no one extent"});
  const Dim rest = floordiv(product(from), max(product(given), 1));
  return map_each(sequence(0, wanted.size()), [&](int64_t i) {
    const Dim extent = given[i] + max(-wanted[i], 0) * (rest - 1);
    return extent == given[i] ? extent : as_symbol(n.builder(), extent);
  });
}

Array reshape_to(const Node& n) {
  const Dims& from = n["data"].shape();
  Dims shape = n.shape("shape");
  if (!shape.empty() && !is_complete(n.contents("shape")))
    return reshape(n["data"], resolve_at_run_time(n, shape));

  for (size_t i = 0; !n.flag("allowzero") && i < std::min(shape.size(), from.size()); ++i) {
    if (shape[i] == 0) shape[i] = from[i];
    // A computed size is taken as it is, which keeps it simple. ONNX would read a 0 as
    // "copy the input's extent", so the run is refused where that would differ.
    if (shape[i].as_constant() || shape[i] == from[i]) continue;
    n.builder().require({at_most(1, shape[i]) | at_most(from[i], 0),
                         "a computed size of 0 for an axis of {} needs allowzero=1",
                         {from[i]}});
  }
  if (const size_t inferred = index_of(shape, Dim(-1)); inferred < shape.size()) {
    shape[inferred] = 1;
    if (contains(shape, Dim(-1)) || contains(shape, Dim(0))) {
      fail("the -1 in the shape stands for no one extent");
    }
    shape[inferred] = floordiv(product(from), product(shape));
  }
  return reshape(n["data"], shape);
}

Array flatten_at(const Node& n) {
  const Dims& shape = n["input"].shape();
  const int64_t axis = n.integer("axis", 1);
  const int64_t split = axis == std::ssize(shape) ? axis : n["input"].axis(axis);
  return reshape(n["input"], {product(part(shape, 0, split)), product(part(shape, split))});
}

Array squeeze_axes(const Node& n) {
  Ints axes = n.constants_or_attribute("axes");
  if (!axes.empty()) return squeeze(n["data"], axes);
  Context& context = n.scope().context();
  Array x = n["data"];
  // Going from the last axis leaves the numbers of the others as they are.
  for (auto axis = static_cast<int64_t>(x.rank()); axis-- > 0;) {
    const Dim extent = n["data"].extent(axis);
    if (never(equal(extent, 1))) continue;
    if (extent != 1 && context.follows_from_inputs(extent) && !context.dynamic_inputs.empty()) {
      n.fail_without_sizes("without axes, the result's rank would depend on a size");
    }
    x = for_each_variant(context, {x}, [&](const Arrays& held) {
      const auto without_axis = [&] { return Arrays{squeeze(held[0], {axis})}; };
      if (extent == 1) return without_axis();
      return either(
          context, equal(nn::scalar(n.builder(), extent), 1), without_axis, [&] { return held; },
          Lengths::Merged);
    })[0];
  }
  return x;
}

Array transpose_axes(const Node& n) {
  Ints reversed = sequence(0, n["data"].rank());
  std::ranges::reverse(reversed);
  return transpose(n["data"], n.integers("perm", reversed));
}

/// Counts a slice's bound from the front. Exporters write a huge number for "to the end", which
/// becomes the position just past that end.
Dim slice_bound(const Dim& bound, const Dim& extent) {
  if (const auto number = bound.as_constant()) {
    if (*number >= kMaxExtent) return extent;
    if (*number <= -kMaxExtent) return -1;
  }
  return nn::wrap_index(bound, extent);
}

/// Gives the first position of a slice, and how far it may go from there.
std::pair<Dim, Dim> slice_span(const Dim& start, const Dim& end, const Dim& extent,
                               bool goes_back) {
  // Bounds are clamped only where that changes the elements, which keeps the size simple.
  const Dim first = max(slice_bound(start, extent), 0);
  if (!goes_back) return {first, min(slice_bound(end, extent), extent) - first};
  // ONNX Runtime reads the greatest integer as "to the end" in either direction, and exporters
  // rely on that.
  const bool is_endless = end == INT32_MAX || end == INT64_MAX;
  const Dim last = min(first, extent - 1);
  return {last, last - (is_endless ? -1 : max(slice_bound(end, extent), -1))};
}

/// A step that depends on data makes a slice a gather.
Array slice_by_gathering(const Array& x, int64_t axis, const Dim& start, const Dim& end,
                         const Dim& step) {
  ir::Builder& builder = x.builder();
  builder.require({at_most(1, step) | at_most(step, -1), "a step is 0"});
  const Array stride = nn::scalar(builder, step);
  const auto by_direction = [&](const Dim& back, const Dim& forth) {
    return where(less(stride, 0), nn::scalar(builder, back), forth);
  };
  const auto [last, behind] = slice_span(start, end, x.extent(axis), true);
  const auto [first, ahead] = slice_span(start, end, x.extent(axis), false);
  const Array size = (by_direction(behind, ahead) + abs(stride) - 1) / abs(stride);
  const Array counts = nn::iota(builder, builder.read(size.value(), {0, kMaxExtent}));
  return take(x, by_direction(last, first) + counts * stride, axis);
}

Array slice_axes(const Node& n) {
  Ints axes = n.constants_or_attribute("axes");
  // The number of bounds may follow from data, as in tf2onnx's loops. The axes then tell it.
  Node sized = n;
  for (size_t i = 1; !axes.empty() && i < 3 && n.is_given(i); ++i) {
    const Array bounds = n[n.input_name(i)];
    if (!as_constants(bounds.shape())) sized.replace_input(i, reshape(bounds, {std::ssize(axes)}));
  }
  const Dims starts = sized.dims_or_attribute("starts");
  const Dims ends = sized.dims_or_attribute("ends");
  if (axes.empty()) axes = sequence(0, starts.size());
  axes = nn::wrap_axes(axes, n["data"].rank());
  // Steps that can be found out are, since they make for faster code.
  const Dims steps = !n.has_input("steps")       ? Dims(axes.size(), 1)
                     : n.could_be_known("steps") ? to_dims(n.constants("steps"))
                                                 : n.dims("steps");
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail("starts, ends, axes and steps differ in length");
  }
  Array x = n["data"];
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto known = steps[i].as_constant();
    if (!known) {
      x = slice_by_gathering(x, axes[i], starts[i], ends[i], steps[i]);
      continue;
    }
    const int64_t step = std::clamp(*known, -kMaxExtent, kMaxExtent);
    if (step == 0) fail("a step is 0");
    const auto [start, distance] = slice_span(starts[i], ends[i], x.extent(axes[i]), step < 0);
    const Dim size = max(ceildiv(distance, std::abs(step)), 0);
    x = slice(x, axes[i], shortened(start, x.shape()), shortened(size, x.shape()), step);
  }
  return x;
}

Arrays split_axis(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const Dim& extent = n["input"].extent(axis);
  const auto count = static_cast<int64_t>(n.output_count());
  Dims sizes = n.dims_or_attribute("split");
  if (sizes.empty() && count > 0) {
    sizes.assign(count, ceildiv(extent, count));
    if (n.opset() >= 18) sizes.back() = extent - sizes.back() * (count - 1);
  }
  if (std::ssize(sizes) != count || n.integer("num_outputs", count) != count) {
    fail("the number of parts is not that of the outputs, {}", count);
  }
  return parts_of(n["input"], axis, sizes);
}

/// Pads one axis with elements of its own.
Array pad_from_inside(const Array& whole, int64_t axis, const Dim& low, const Dim& high,
                      std::string_view mode) {
  const Array x = slice(whole, axis, max(-low, 0), whole.extent(axis) + min(low, 0) + min(high, 0));
  const Dim& extent = x.extent(axis);
  const Dim added = max(low, 0) + max(high, 0);
  if (added == 0) return x;
  x.builder().require({at_most(1, extent) | at_most(added, 0), "there is no element to pad with"});
  // One reflection is a slice, which unlike a gather is read in vectors.
  if (mode == "reflect" && always(at_most(max(low, high), extent - 1))) {
    const auto mirrored = [&](const Dim& start, const Dim& size) {
      return flip(slice(x, axis, start, size), {axis});
    };
    return nn::concat(
        {mirrored(1, max(low, 0)), x, mirrored(extent - 1 - max(high, 0), max(high, 0))}, axis);
  }
  const auto copies_for = [&](const Array& place) {
    if (mode == "edge") return take(x, clip(place, 0, extent - 1), axis);
    if (mode == "wrap") return take(x, (place % extent + extent) % extent, axis);
    const Dim period = max(2 * extent - 2, 1);
    const Array phase = abs(place) % period;
    return take(x, minimum(phase, period - phase), axis);
  };
  return nn::concat({copies_for(nn::iota(x.builder(), max(low, 0)) - max(low, 0)), x,
                     copies_for(nn::iota(x.builder(), max(high, 0)) + extent)},
                    axis);
}

Array pad_axes(const Node& n) {
  Array x = n["data"];
  const Dims pads = n.dims_or_attribute("pads");
  const Ints axes =
      n.has_input("axes") ? nn::wrap_axes(n.constants("axes"), x.rank()) : sequence(0, x.rank());
  if (pads.size() != 2 * axes.size()) fail("{} pads for {} axes", pads.size(), axes.size());
  Dims low(x.rank(), 0);
  Dims high(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    low[axes[i]] = pads[i];
    high[axes[i]] = pads[i + axes.size()];
  }
  const std::string_view mode = n.choice("mode", {"constant", "edge", "reflect", "wrap"});
  if (mode == "constant") {
    const Scalar fill = Scalar::from_double(x.dtype(), n.number("value", 0));
    return pad(x, low, high,
               n.has_input("constant_value") ? n.scalar_input("constant_value")
                                             : nn::scalar(n.builder(), fill));
  }
  for (const int64_t axis : axes) x = pad_from_inside(x, axis, low[axis], high[axis], mode);
  return x;
}

/// How square blocks of an image trade places with channels.
struct Blocks {
  int64_t size = 1;
  /// Whether the position in a block varies more slowly than the channel does, on the side
  /// of the operator that has more channels.
  bool depth_last = true;
};

Blocks blocks_of(const Node& n) {
  const int64_t size = n.get<int64_t>("blocksize");
  if (n["input"].rank() != 4) fail("{} is no batch of images", to_string(n["input"].type()));
  if (size <= 0) fail("blocksize is {}", size);
  return {size, n.choice("mode", {"DCR", "CRD"}) == "DCR"};
}

/// Gives the permutation from the side with more channels to [batch, channels, rows, block,
/// columns, block].
Ints spreading_order(const Blocks& blocks) {
  return blocks.depth_last ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3};
}

Array depth_to_space(const Node& n) {
  const Blocks blocks = blocks_of(n);
  const Dims& from = n["input"].shape();
  const Dim size = blocks.size;
  const Dims spread{from[0], floordiv(from[1], size * size), from[2], size, from[3], size};
  const Array deep =
      reshape(n["input"], pick(spread, inverse_permutation(spreading_order(blocks))));
  return reshape(transpose(deep, spreading_order(blocks)),
                 {spread[0], spread[1], from[2] * size, from[3] * size});
}

Array space_to_depth(const Node& n) {
  const Blocks blocks = blocks_of(n);
  const Dims& from = n["input"].shape();
  const Dim size = blocks.size;
  const Dims spread{from[0], from[1], floordiv(from[2], size), size, floordiv(from[3], size), size};
  const Array deep =
      transpose(reshape(n["input"], spread), inverse_permutation(spreading_order(blocks)));
  return reshape(deep, {from[0], from[1] * size * size, spread[2], spread[4]});
}

Array expand_to(const Node& n) {
  const Dims wanted = n.broadcast_shape("shape", n["input"].rank());
  const Dims shape = nn::broadcast_shape(n["input"].shape(), wanted);
  // The wanted shape has to broadcast to the result as well, though no tensor has it.
  for (size_t i = 1; i <= wanted.size(); ++i) {
    const Dim& extent = wanted[wanted.size() - i];
    const Dim& result = shape[shape.size() - i];
    const Condition fits =
        extent == result ? Condition{} : equal(extent, result) | equal(extent, 1);
    n.builder().require({fits, "cannot expand an axis of {} to {}", {result, extent}});
  }
  return broadcast_to(n["input"], shape);
}

Array centre_crop_pad(const Node& n) {
  const Ints axes =
      nn::wrap_axes(n.integers("axes", sequence(0, n["input"].rank())), n["input"].rank());
  const Dims sizes = n.shape("shape");
  if (sizes.size() != axes.size()) fail("{} sizes for {} axes", sizes.size(), axes.size());
  Array x = n["input"];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim added = sizes[i] - x.extent(axes[i]);
    const Dim low = floordiv(max(added, 0), 2) - floordiv(max(-added, 0), 2);
    x = pad(x, axes[i], low, added - low, nn::scalar(n.builder(), 0, x.dtype()));
  }
  return x;
}

}  // namespace

Operators shape_operators() {
  return {
      {"CenterCropPad", "input shape", "axes", centre_crop_pad},
      {"Concat", "inputs...", "axis",
       [](const Node& n) { return nn::concat(n.inputs(), n.get<int64_t>("axis")); }, Trait::Moves},
      {"DepthToSpace", "input", "blocksize mode", depth_to_space},
      {"Expand", "input shape", "", expand_to, Trait::Moves},
      {"Flatten", "input", "axis", flatten_at, Trait::Moves},
      {"Pad", "data pads constant_value axes", "mode pads value", pad_axes, Trait::Moves},
      {"Reshape", "data shape", "allowzero", reshape_to, Trait::Moves},
      {"Slice", "data starts ends axes steps", "axes ends starts", slice_axes, Trait::Moves},
      {"SpaceToDepth", "input", "blocksize mode", space_to_depth},
      {"Split", "input split", "axis num_outputs split", split_axis, Trait::Moves},
      {"Squeeze", "data axes", "axes", squeeze_axes, Trait::Moves},
      {"Tile", "input repeats", "",
       [](const Node& n) {
         return tile(n["input"], n.broadcast_shape("repeats", n["input"].rank()));
       },
       Trait::Moves},
      {"Transpose", "data", "perm", transpose_axes, Trait::Moves},
      {"Unsqueeze", "data axes", "axes",
       [](const Node& n) { return unsqueeze(n["data"], n.constants_or_attribute("axes")); },
       Trait::Moves},
  };
}

}  // namespace minitvm::onnx
