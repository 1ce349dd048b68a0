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
  const Interval positions{0, std::clamp<int64_t>(count.range().high - 1, 0, kMaxExtent)};
  return scan(
      {std::ssize(first), count}, joined(first, {iota(builder, count)}), [&](const Arrays& params) {
        return step(builder.read(params.back().value(), positions), part(params, 0, first.size()));
      });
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

int64_t panel_size(const Dim& extent) { return extent.range().high <= kPanel ? 1 : kPanel; }

}  // namespace minitvm::nn::linalg
