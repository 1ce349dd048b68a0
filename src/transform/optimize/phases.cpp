// A convolution whose input is dilated by d, such as a transposed convolution of stride d, would
// multiply d - 1 inserted zeros for each element. But the outputs of one phase, whose positions are
// equal modulo d, all meet the elements with the same taps of the filter. For d = 2 and three taps:
//
//   y[2q]     = w[0] * x[q - 1] + w[2] * x[q]
//   y[2q + 1] =                   w[1] * x[q]
//
// Each phase is thus a plain convolution, and their results are interleaved. Neighbouring phases
// that read the same elements are computed together, as the filters of one convolution.

#include "transform/optimize/phases.h"

#include <numeric>

#include "graph/ir/infer.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using nn::Array;
using nn::Arrays;

/// With groups or dilation each phase may need a convolution of its own, so they are limited more.
constexpr int64_t kMostPhasesApart = 256;
constexpr int64_t kMostPhases = 1 << 16;

/// The taps of one phase are `first`, and then every so many, as `Phases::tap_step` says. For its
/// qth output, the last of them meets the element q - shift.
struct Taps {
  int64_t count = 0;
  int64_t first = 0;
  int64_t shift = 0;
};

struct Phases {
  Phases(int64_t window, int64_t dilation, int64_t period)
      : tap_step(period / std::gcd(period, dilation)),
        element_step(dilation / std::gcd(period, dilation)),
        taps(period) {
    // A tap that lies `reach` before the window's end meets an element in phase reach % period.
    for (int64_t tap = window; tap-- > 0;) {
      const int64_t reach = (window - 1 - tap) * dilation;
      Taps& phase = taps[reach % period];
      if (phase.count++ == 0) phase.shift = reach / period;
      phase.first = tap;
    }
  }

  int64_t tap_step;
  int64_t element_step;
  std::vector<Taps> taps;
};

Dim output_extent(const ir::Conv& op, const Array& x, const Array& filter, int64_t axis) {
  const Dim padded =
      ir::padded_extent(x.extent(axis + 1), op.low[axis], op.high[axis], op.input_dilations[axis]);
  return ir::window_positions(padded, filter.extent(axis), op.strides[axis], op.dilations[axis]);
}

bool is_worth_splitting(const ir::Conv& op) {
  double phases = 1;
  for (const int64_t period : op.input_dilations) phases *= static_cast<double>(period);
  const Ints ones(op.strides.size(), 1);
  const bool share_convolutions = op.groups == 1 && op.dilations == ones;
  return op.strides == ones && phases > 1 &&
         phases <= static_cast<double>(share_convolutions ? kMostPhases : kMostPhasesApart);
}

/// Computes `count` outputs, from the `start`th on, of some phases that read the same elements.
/// The phases make a new axis before the channels.
Array convolve_phases(ir::Conv op, const Array& x, const Array& filter, int64_t axis,
                      const Phases& all, const std::vector<Taps>& some, const Dim& start,
                      const Dim& count, const Convolve& convolve) {
  Dims shape{x.extent(0)};
  for (int64_t i = 0; i < std::ssize(op.strides); ++i) {
    shape.push_back(i == axis ? count : output_extent(op, x, filter, i));
  }
  append(shape, {std::ssize(some), filter.extent(-1)});
  if (some[0].count == 0) return nn::full(x.builder(), shape, Scalar::from_int(op.accumulator, 0));

  const int64_t reach = (some[0].count - 1) * all.element_step;
  op.input_dilations[axis] = 1;
  op.dilations[axis] = all.element_step;
  op.low[axis] = some[0].shift + reach - start;
  op.high[axis] = count + reach - op.low[axis] - x.extent(axis + 1);
  Ints positions;
  for (int64_t tap = 0; tap < some[0].count; ++tap) {
    for (const Taps& taps : some) positions.push_back(taps.first + (tap * all.tap_step));
  }
  const Array taken = take(
      filter, nn::constant(x.builder(), Tensor::of({some[0].count, std::ssize(some)}, positions)),
      axis);
  Dims joint = filter.shape();
  joint[axis] = some[0].count;
  joint.back() *= std::ssize(some);
  return reshape(in_phases(op, x, reshape(move_axis(taken, axis + 1, -2), joint), convolve), shape);
}

/// Adding up windows that lie a long stride apart, as an overlap-add does, would try every offset
/// for each element. So the last axis is cut into blocks of one stride, and whole blocks are added.
bool adds_whole_blocks(const ir::Node& node) {
  constexpr int64_t kLeastStride = 8;
  const auto* op = node.as<ir::Unwindow>();
  return op != nullptr && !op->axes.empty() && op->strides.back() >= kLeastStride &&
         op->dilations.back() == 1;
}

Array unwindow_by_blocks(ir::Unwindow op, const Array& x) {
  const int64_t axis = op.axes.back();
  const int64_t stride = std::exchange(op.strides.back(), 1);
  const Dim extent = op.extents.back();
  const Dim blocks = ceildiv(x.extent(-1), stride);
  op.extents.back() = max(x.extent(axis) + blocks - 1, 0);
  for (int64_t& other : op.axes) other += other > axis ? 1 : 0;
  const Array none = nn::scalar(x.builder(), 0, x.dtype());
  const Array whole = pad(x, -1, 0, blocks * stride - x.extent(-1), none);
  const Array split = reshape(whole, joined(part(x.shape(), 0, x.rank() - 1), {blocks, stride}));
  const Array sums = nn::emit(op, {move_axis(split, -1, axis + 1)});
  Dims shape = sums.shape();
  shape[axis] *= stride;
  shape.erase(shape.begin() + axis + 1);
  return pad(reshape(sums, shape), axis, 0, extent - shape[axis], none);
}

}  // namespace

Array in_phases(const ir::Conv& op, const Array& x, const Array& filter, const Convolve& convolve) {
  if (!is_worth_splitting(op) || !as_constants(filter.shape())) return convolve(op, filter);
  // This splits the first axis that is dilated. The convolutions of its phases split the others.
  const int64_t axis = std::ranges::find_if(op.input_dilations, [](int64_t d) { return d > 1; }) -
                       op.input_dilations.begin();
  const int64_t period = op.input_dilations[axis];
  const int64_t window = filter.extent(axis).constant_term();
  const Phases all(window, op.dilations[axis], period);

  // Positions are counted from where the window first meets an element.
  const Dim first = (window - 1) * op.dilations[axis] - op.low[axis];
  const Dim extent = output_extent(op, x, filter, axis);
  const Dim start = floordiv(first, period);
  const Dim count = ceildiv(first + extent, period) - start;

  Arrays parts;
  for (size_t begin = 0, end = 0; begin < all.taps.size(); begin = end) {
    const auto is_alike = [&](const Taps& other) {
      return other.count == all.taps[begin].count && other.shift == all.taps[begin].shift;
    };
    // With groups, the filters of several phases would not lie in the order of the groups.
    for (end = begin + 1; op.groups == 1 && end < all.taps.size() && is_alike(all.taps[end]);)
      ++end;
    parts.push_back(convolve_phases(op, x, filter, axis, all, part(all.taps, begin, end), start,
                                    count, convolve));
  }
  const Array interleaved = move_axis(nn::concat(parts, -2), -2, axis + 2);
  Dims shape = interleaved.shape();
  shape[axis + 1] = count * period;
  shape.erase(shape.begin() + axis + 2);
  return slice(reshape(interleaved, shape), axis + 1, first - start * period, extent);
}

bool has_phases(const ir::Node& node) {
  return (node.is<ir::Conv>() && is_worth_splitting(*node.as<ir::Conv>())) ||
         adds_whole_blocks(node);
}

ir::Module split_into_phases(const ir::Module& module) {
  return rewrite_module(module, [](ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                                   const ir::Values& operands) {
    const Arrays x = nn::arrays_of(rewriter.builder(), operands);
    if (!has_phases(node)) return rewriter.copy(node, op, operands);
    if (adds_whole_blocks(node))
      return ir::Values{unwindow_by_blocks(std::get<ir::Unwindow>(op), x[0]).value()};
    const auto convolve = [&](const ir::Conv& one, const Array& taps) {
      return nn::emit(one, {x[0], taps});
    };
    return ir::Values{in_phases(std::get<ir::Conv>(op), x[0], x[1], convolve).value()};
  });
}

}  // namespace minitvm::optimize
