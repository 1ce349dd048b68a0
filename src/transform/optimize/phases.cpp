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
#include "graph/nn/movement.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using nn::Array;
using nn::Arrays;

/// A phase has a convolution of its own at worst, so there is a limit to them.
constexpr int64_t kMostPhases = 256;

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
  return op.strides == Ints(op.strides.size(), 1) && phases > 1 && phases <= kMostPhases;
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
  const Arrays filters = map_each(some, [&](const Taps& taps) {
    return slice(filter, axis, taps.first, taps.count, all.tap_step);
  });
  return reshape(in_phases(op, x, nn::concat(filters, -1), convolve), shape);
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
  return node.is<ir::Conv>() && is_worth_splitting(*node.as<ir::Conv>());
}

ir::Module split_into_phases(const ir::Module& module) {
  return rewrite_module(module, [](ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                                   const ir::Values& operands) {
    const Arrays x = nn::arrays_of(rewriter.builder(), operands);
    if (!has_phases(node)) return rewriter.copy(node, op, operands);
    const auto convolve = [&](const ir::Conv& one, const Array& taps) {
      return nn::emit(one, {x[0], taps});
    };
    return ir::Values{in_phases(std::get<ir::Conv>(op), x[0], x[1], convolve).value()};
  });
}

}  // namespace minitvm::optimize
