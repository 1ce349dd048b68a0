// Matrix products and convolutions. A tile of the result stays in registers for the whole
// reduction and goes from there through the epilogue. The factor that runs along the vectors is
// packed, and a block of it stays in the second-level cache while the rows stream past.

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "schedule/default_rules.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

struct Tile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

/// The tile that covers the result in the fewest cycles, on a core with two multiply-add units of
/// latency four and two load ports.
Tile choose_tile(int64_t rows, int64_t vectors, int64_t registers) {
  constexpr int64_t kMaxRows = 8;  // each row takes a general register too
  constexpr int64_t kMaxVectors = 4;
  Tile best;
  double least = INFINITY;
  for (int64_t r = 1; r <= std::min(rows, kMaxRows); ++r) {
    for (int64_t v = 1; v <= std::min(vectors, kMaxVectors) && (r * v) + v < registers; ++v) {
      // Vectors come from the second-level cache, and a step has little slack to hide that in.
      const auto busy = static_cast<double>(std::max<int64_t>({r * v, r + v, 8}));
      const double step = (busy / 2) + (0.15 * static_cast<double>(v)) + 0.1;
      const double cycles =
          step * static_cast<double>(ceil_div(rows, r)) * static_cast<double>(ceil_div(vectors, v));
      if (cycles < least) std::tie(least, best) = std::pair(cycles, Tile{r, v});
    }
  }
  return best;
}

/// Fuses, in both stages, the longest run of spatial axes that `columns` does not depend on.
std::optional<Axis> fuse_rows(Draft& draft, const Name& root, const Name& sum, const Dim& columns) {
  Axes best;
  Axes run;
  for (const Axis& axis : axes_of_kind(draft.stage(sum).axes, AxisKind::Spatial)) {
    run = mentions(columns, axis.symbol) ? Axes{} : joined(run, {axis});
    if (estimate(product(extents_of(run))) > estimate(product(extents_of(best)))) best = run;
  }
  if (best.empty()) return std::nullopt;
  for (const Name& stage : {root, sum}) {
    for (const Axis& axis : part(best, 1))
      draft.plan.apply(Fuse{stage, best[0].name(), axis.name()});
  }
  const Axes& axes = draft.stage(sum).axes;
  return axes[index_of(names_of(axes), best[0].name())];
}

/// How many tiles, down and across, make one task.
struct Blocking {
  int64_t down;
  int64_t across;
};

Blocking choose_blocking(int64_t batch, int64_t tiles_down, int64_t tiles_across,
                         int64_t panel_bytes, bool packs_per_task, const Machine& machine) {
  constexpr int64_t kTasks = 16;             // to share out evenly
  constexpr int64_t kTaskBytes = 256 << 10;  // of panel that a task streams, to dwarf its start
  constexpr int64_t kTilesPerPack = 32;      // over which the cost of packing is spread
  // Constants arrive from main memory, so the cache holds the next block beside this one.
  const int64_t room = machine.l2_bytes / (packs_per_task ? 2 : 4);
  const int64_t least_down = packs_per_task ? std::min(tiles_down, kTilesPerPack) : 1;
  const int64_t blocks_down = tiles_down / least_down;
  const int64_t across =
      even_part(tiles_across,
                std::min(room / panel_bytes, tiles_across / ceil_div(kTasks, batch * blocks_down)));
  const int64_t wanted = ceil_div(kTasks, batch * ceil_div(tiles_across, across));
  const int64_t down = packs_per_task
                           ? ceil_div(tiles_down, wanted)
                           : std::min(kTaskBytes / (across * panel_bytes), tiles_down / wanted);
  return {even_part(tiles_down, std::max(down, least_down)), across};
}

int64_t typical(const Dim& extent) { return std::max<int64_t>(estimate(extent), 1); }

}  // namespace

bool try_schedule_product(Draft& draft, const Name& root, const Name& sum) {
  const Stage& stage = draft.stage(sum);
  const Axis column = long_axes(stage, AxisKind::Spatial).back();
  const auto position = [&](size_t load) { return loads_of(stage)[load].position(); };
  if (!factors_of(stage) || is_conditional(stage.value) || loads_of(stage).size() != 2 ||
      mentions(position(0), column.symbol) == mentions(position(1), column.symbol)) {
    return false;
  }
  const int64_t wide = mentions(position(1), column.symbol) ? 1 : 0;
  const Buffer source = loads_of(stage)[wide].buffer;
  const std::optional<Axis> row = fuse_rows(draft, root, sum, position(wide));

  const int64_t lanes =
      std::min(draft.lanes(sum), std::max<int64_t>(column.extent().range().high, 1));
  const int64_t rows = row ? typical(row->extent()) : 1;
  const int64_t vectors = ceil_div(typical(column.extent()), lanes);
  const Tile tile = choose_tile(rows, vectors, draft.machine.vector_registers);
  const int64_t width = tile.vectors * lanes;

  const bool is_constant = source->role == Role::Constant;
  const bool is_dense = stride_of(position(wide), column.symbol) == Dim(1);
  const bool packs = is_constant || !is_dense || rows > tile.rows;
  fuse_contiguous(draft, sum, 0, AxisKind::Reduce,
                  [&] { return packs ? Dims{position(1 - wide)} : dims_of(stage); });
  const Axes reduced = axes_of_kind(stage.axes, AxisKind::Reduce);
  Axes batch = axes_of_kind(stage.axes, AxisKind::Spatial);
  std::erase_if(batch, [&](const Axis& axis) {
    return axis.name() == column.name() || (row && axis.name() == row->name());
  });
  const Blocking blocking =
      choose_blocking(typical(product(extents_of(batch))), ceil_div(rows, tile.rows),
                      ceil_div(vectors, tile.vectors),
                      typical(product(extents_of(reduced))) * width * size_of(source->dtype),
                      packs && !is_constant, draft.machine);

  const Name& n = column.name();
  Names tasks = joined(names_of(batch), {outer(outer(n))});
  Names tiles{inner(outer(n))};
  Names copies{outer(inner(n))};
  Names sum_copies{outer(n)};
  draft.plan.apply(Split{root, n, width});
  draft.plan.apply(Split{root, outer(n), blocking.across});
  draft.plan.apply(Split{root, inner(n), lanes});
  if (row) {
    const Name& m = row->name();
    // Rows of unknown number go in long blocks where each block packs for itself.
    const bool open_ended = !row->extent().as_constant() && packs && !is_constant;
    draft.plan.apply(Split{root, m, tile.rows});
    draft.plan.apply(Split{root, outer(m), open_ended ? 64 : blocking.down});
    tasks.push_back(outer(outer(m)));
    tiles.insert(tiles.begin(), inner(outer(m)));
    copies.insert(copies.begin(), inner(m));
    sum_copies.insert(sum_copies.begin(), m);
  }
  draft.plan.apply(Reorder{root, joined(joined(tasks, tiles), joined(copies, {inner(inner(n))}))});
  draft.annotate(root, tasks, LoopMode::Parallel);
  draft.annotate(root, copies, LoopMode::Unrolled);
  draft.annotate(root, {inner(inner(n))}, LoopMode::Vector);

  if (packs) draft.plan.apply(Pack{sum, wide, n, width});
  draft.plan.apply(ComputeAt{sum, root, tiles.back()});
  draft.plan.apply(Split{sum, n, lanes});
  Names steps = names_of(reduced);
  constexpr int64_t kUnroll = 4;
  if (!reduced.empty() && reduced.back().extent().as_constant().value_or(1) % kUnroll == 0) {
    draft.plan.apply(Split{sum, steps.back(), kUnroll});
    sum_copies.insert(sum_copies.begin(), inner(steps.back()));
    steps.back() = outer(steps.back());
  }
  draft.plan.apply(
      Reorder{sum, joined(joined(names_of(batch), steps), joined(sum_copies, {inner(n)}))});
  draft.annotate(sum, sum_copies, LoopMode::Unrolled);
  draft.annotate(sum, {inner(n)}, LoopMode::Vector);

  const Name pack = packed(sum, wide);
  if (packs && !is_constant) {
    schedule_inside(draft, {pack, root, tasks.back()}, draft.stage(pack).axes.size() - 1);
  } else if (packs && vectors > tile.vectors * blocking.across && !steps.empty()) {
    draft.plan.apply(Prefetch{root, outer(outer(n)), pack});
  }
  return true;
}

}  // namespace minitvm::schedule
