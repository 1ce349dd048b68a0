#include "graph/linalg/steps.h"

#include <algorithm>

#include "graph/nn/indexing.h"

namespace minitvm::nn::linalg {
namespace {

Arrays unrolled(int64_t count, Arrays state, const Step& step) {
  for (int64_t position = 0; position < count; ++position) state = step(position, state);
  return state;
}

Arrays looped(const Dim& count, const Arrays& first, const Step& step) {
  if (count == 0 || count == 1) return unrolled(count.constant_term(), first, step);
  ir::Builder& builder = first.at(0).builder();
  const int64_t last = std::clamp<int64_t>(count.range().high - 1, 0, kMaxExtent);
  // Kernels are scheduled for the typical value of each symbol. The counter is shifted so that this
  // value stands for the middle step, since the first and last steps have the least to do.
  const int64_t shift = estimate(Symbol("n")) - (estimate(count) / 2);
  const auto body = [&](const Arrays& params) {
    const Dim shifted = builder.read(params.back().value(), {shift, last + shift});
    return step(shifted - shift, part(params, 0, first.size()));
  };
  return scan({std::ssize(first), count}, joined(first, {iota(builder, count) + shift}), body);
}

}  // namespace

Arrays for_steps(const Dim& count, const Arrays& first, const Step& step) {
  return is_tiny(count) ? unrolled(count.constant_term(), first, step) : looped(count, first, step);
}

Arrays for_panels(const Dim& extent, int64_t size, const Arrays& first, const PanelStep& step) {
  const auto on_panel = [&](const Dim& position, const Arrays& state) {
    const Dim start = position * size;
    return step({start, mod(extent, size) == 0 ? size : min(extent - start, size)}, state);
  };
  return size == 1 ? for_steps(extent, first, on_panel)
                   : looped(ceildiv(extent, size), first, on_panel);
}

Arrays until_settled(int64_t most, const Arrays& first,
                     const std::function<Arrays(const Arrays& state)>& step) {
  ir::Builder& builder = first.at(0).builder();
  // The first carry is the number of steps that may still be taken.
  const auto test = [&](const ir::Values& params) {
    return values_of({greater(Array(builder, params[0]), 0)});
  };
  const auto body = [&](const ir::Values& params) {
    Arrays next = step(arrays_of(builder, part(params, 1)));
    next[0] = where(next[0], Array(builder, params[0]) - 1, 0);
    return values_of(next);
  };
  const ir::Values start = values_of(joined({scalar(builder, most)}, first));
  return arrays_of(builder, part(builder.loop(start, test, body), 1));
}

int64_t panel_size(const Dim& extent) { return extent.range().high <= kPanel ? 1 : kPanel; }

}  // namespace minitvm::nn::linalg
