// Reductions whose vectors lie across the last axis and share no factor: depthwise convolutions,
// pooling, sums of columns. Neighbouring points form a register tile, so that overlapping windows
// share their loads, and a padded copy of the input is made a few rows at a time, in the cache.

#include <algorithm>

#include "backend/schedule/default_rules.h"
#include "support/base/checked.h"

namespace minitvm::schedule {

using namespace kernel;

void schedule_windows(Draft& draft, const Name& root, const Name& sum) {
  constexpr int64_t kPoints = 8;  // in a tile: enough to hide the latency of combining
  constexpr int64_t kLeastVectors = 4;
  constexpr int64_t kTall = 16;

  Axes axes = long_axes(draft.stage(sum), AxisKind::Spatial);
  const auto take_last = [&]() -> std::optional<Axis> {
    if (axes.empty()) return std::nullopt;
    Axis last = axes.back();
    axes.pop_back();
    return last;
  };
  const Axis channels = take_last().value();
  const Name& c = channels.name();
  const std::optional<Axis> across = take_last();
  const std::optional<Axis> down = take_last();
  Names others = names_of(draft.stage(root).axes);
  std::erase_if(others, [&](const Name& name) {
    return name == c || (across && name == across->name()) || (down && name == down->name());
  });
  Names inputs = draft.private_producers(sum);
  std::erase_if(inputs, [&](const Name& name) { return !down || draft.stage(name).combiner; });

  const int64_t lanes = draft.lanes(sum);
  // A tall image is shared out by rows, each read from end to end, which is what the hardware
  // prefetches. Any other is shared out by channels, a few cache lines wide.
  const int64_t vector_row =
      std::max<int64_t>(across ? estimate(across->extent()) : 1, 1) * draft.machine.vector_bytes;
  const int64_t all_vectors = ceil_div(estimate(channels.extent()), lanes);
  const int64_t vectors =
      draft.number(sum, "vectors",
                   down && estimate(down->extent()) >= kTall
                       ? even_part(all_vectors, draft.machine.l2_bytes / 8 / vector_row)
                       : kLeastVectors,
                   ladder(across ? all_vectors : kPoints));
  draft.plan.apply(Split{root, c, lanes * vectors});
  draft.plan.apply(Split{root, inner(c), lanes});
  Names tasks = others;
  Names tiles;
  Name copies = outer(inner(c));
  if (across) {
    const int64_t width = estimate(across->extent());
    const int64_t points = draft.number(sum, "points", kPoints, {2, 4, 5, 6, 7, 10, 14});
    draft.plan.apply(Split{root, across->name(), even_part(width, points)});
    (down ? tiles : tasks).push_back(outer(across->name()));
    tiles.push_back(std::exchange(copies, inner(across->name())));
  }
  if (across && down) {
    const int64_t height = estimate(down->extent());
    const int64_t fitting = std::max<int64_t>(draft.machine.l1_bytes / (vectors * vector_row), 2);
    const int64_t rows = draft.number(sum, "rows", even_part(height, fitting), ladder(height));
    draft.plan.apply(Split{root, down->name(), even_part(height, rows)});
    tasks.push_back(outer(down->name()));
    tiles.insert(tiles.begin(), inner(down->name()));
  }
  tasks.push_back(outer(c));
  draft.plan.apply(Reorder{root, joined(joined(tasks, tiles), {copies, inner(inner(c))})});
  draft.annotate(root, tasks, LoopMode::Parallel);
  draft.annotate(root, {copies}, LoopMode::Unrolled);
  draft.annotate(root, {inner(inner(c))}, LoopMode::Vector);

  draft.plan.apply(ComputeAt{sum, root, joined(tasks, tiles).back()});
  draft.plan.apply(Split{sum, c, lanes});
  const Axes reduced = axes_of_kind(draft.stage(sum).axes, AxisKind::Reduce);
  const Names tile = across ? Names{across->name(), outer(c)} : Names{outer(c)};
  if (down) others.push_back(down->name());
  draft.plan.apply(
      Reorder{sum, joined(joined(others, names_of(reduced)), joined(tile, {inner(c)}))});
  draft.annotate(sum, tile, LoopMode::Unrolled);
  draft.annotate(sum, {inner(c)}, LoopMode::Vector);
  const Axes window = long_axes(draft.stage(sum), AxisKind::Reduce);
  size_t small = 0;
  while (small < std::min<size_t>(window.size(), 2) &&
         window.rbegin()[small].extent().as_constant().value_or(kPoints) < kPoints) {
    ++small;
  }
  const int64_t unrolled =
      draft.number(sum, "unrolled axes", small > 0 ? 1 : 0, sequence(0, small + 1));
  draft.annotate(sum, names_of(part(window, window.size() - unrolled)), LoopMode::Unrolled);
  for (const Name& input : inputs) {
    if (draft.flag(input, "inline", false)) {
      draft.plan.apply(ComputeInline{input});
      continue;
    }
    const size_t rank = draft.stage(input).axes.size();
    schedule_inside(draft, {input, root, tasks.back()}, rank - std::min<size_t>(rank, 1));
  }
}

}  // namespace minitvm::schedule
