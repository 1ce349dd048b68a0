// Everything but products. Neighbouring threads touch neighbouring memory. A block takes a few
// rows, reduces each across its threads in a tree, and then uses the results.

#include <algorithm>
#include <bit>

#include "backend/schedule/device/rules.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kEnoughThreads = kEnoughBlocks * kBlockThreads;
/// How many partial results a thread combines at each level of a tree.
constexpr int64_t kFanIn = 8;
/// Their trees then fit the shared memory of any device.
constexpr size_t kMostMembers = 8;

int64_t power_below(int64_t number) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(number, 1));
}

/// An unknown extent is taken to be longer than a CPU takes it, as idle threads cost little.
int64_t typical(const Axes& axes) {
  const Dim points = product(extents_of(axes));
  return std::max<int64_t>(estimate(points) * (points.as_constant() ? 1 : 4), 1);
}

Axes spatial_axes(const Stage& stage) { return axes_of_kind(stage.axes, AxisKind::Spatial); }
Axes reduced_axes(const Stage& stage) { return axes_of_kind(stage.axes, AxisKind::Reduce); }

bool is_dense_along(const Access& access, const Axis& axis) {
  return stride_of(access.position(), axis.symbol) == Dim(1);
}

int64_t block_threads(Draft& draft, const Name& stage) {
  Ints options{64, 128, 256, 512, 1024};
  std::erase_if(options, [&](int64_t count) { return count > draft.machine.device->max_threads; });
  return draft.number(stage, "threads", kBlockThreads, options);
}

// ---- Points

/// A tile is read along the source's memory, and written along the target's.
bool try_transpose(Draft& draft, const Name& root) {
  const Stage& stage = draft.stage(root);
  const Axes axes = long_axes(stage, AxisKind::Spatial);
  if (axes.size() < 2 || is_conditional(stage.value) ||
      stage.target.buffer->role == Role::Updated ||
      spatial_axes(stage).size() != stage.axes.size() || typical({axes.back()}) < kWarp / 2) {
    return false;
  }
  const std::vector<Access> loads = loads_of(stage);
  const Name across = axes.back().name();
  for (size_t load = 0; load < loads.size(); ++load) {
    const auto down = std::ranges::find_if(axes, std::bind_front(is_dense_along, loads[load]));
    if (down >= axes.end() - 1 || typical({*down}) < kWarp / 2 ||
        !mentions(loads[load].position(), axes.back().symbol)) {
      continue;
    }
    if (!draft.flag(root, "transpose in tiles", true)) return false;
    const Name row = down->name();
    Names blocks = names_of(stage.axes);
    for (const Name& axis : {row, across}) {
      draft.plan.apply(Split{root, axis, kWarp});
      std::ranges::replace(blocks, axis, outer(axis));
    }
    draft.plan.apply(Split{root, inner(row), kBlockThreads / kWarp});
    const Names inside{inner(inner(row)), inner(across), outer(inner(row))};
    draft.plan.apply(Reorder{root, joined(blocks, inside)});
    draft.annotate(root, blocks, LoopMode::Parallel);
    draft.plan.apply(Bind{root, inside[0], "thread.y"});
    draft.plan.apply(Bind{root, inside[1], "thread.x"});
    draft.plan.apply(Pack{root, static_cast<int64_t>(load), across, kWarp});
    fetch_together(draft, {{packed(root, static_cast<int64_t>(load)), root, blocks.back()},
                           inner(across),
                           row,
                           kWarp * kWarp,
                           kBlockThreads});
    return true;
  }
  return false;
}

/// A thread for each point, or for each short vector of them.
void schedule_points(Draft& draft, const Name& root) {
  const Stage& stage = draft.stage(root);
  fuse_contiguous(draft, root, 0, AxisKind::Spatial, [&] { return dims_of(stage); });
  const Axes spatial = spatial_axes(stage);
  if (spatial.empty() || try_transpose(draft, root)) return;
  Names points = names_of(spatial);
  Names inside = names_of(axes_of_kind(stage.axes, AxisKind::Ordered));
  const int64_t lanes = std::min<int64_t>(kVectorBytes / size_of(stage.value->dtype), 4);
  if (mod(spatial.back().extent(), lanes) == 0 && inside.empty() &&
      draft.flag(root, "vectors", typical(spatial) >= kEnoughThreads)) {
    draft.plan.apply(Split{root, points.back(), lanes});
    inside = {inner(points.back())};
    points.back() = outer(points.back());
    draft.annotate(root, inside, LoopMode::Vector);
  }
  if (!inside.empty()) draft.plan.apply(Reorder{root, joined(points, inside)});
  const Name all = fuse_all(draft, root, points);
  draft.plan.apply(Split{root, all, block_threads(draft, root)});
  draft.plan.apply(Bind{root, outer(all), "block.x"});
  draft.plan.apply(Bind{root, inner(all), "thread.x"});
}

// ---- Reductions

/// Whether neighbouring threads should take neighbouring terms of one result.
bool runs_along_terms(const Stage& stage) {
  const Axes reduced = long_axes(stage, AxisKind::Reduce);
  const Axes spatial = long_axes(stage, AxisKind::Spatial);
  if (reduced.empty() || spatial.empty()) return true;
  return std::ranges::any_of(loads_of(stage), [&](const Access& access) {
    return is_dense_along(access, reduced.back()) &&
           mentions(access.position(), spatial.back().symbol);
  });
}

/// How many threads would share one result.
int64_t lanes_for(const Stage& stage) {
  const int64_t terms = typical(reduced_axes(stage));
  if (runs_along_terms(stage))
    return terms < 16 ? 1 : std::min(power_below(terms / 4), kBlockThreads);
  const bool is_busy = typical(spatial_axes(stage)) >= kEnoughThreads;
  return is_busy || terms < kWarp ? 1 : kBlockThreads / kWarp;
}

/// Few results of many terms would leave most of the device idle, so an earlier launch makes parts.
void spread(Draft& draft, const Name& sum) {
  constexpr int64_t kLeastSteps = 16;
  const Stage& stage = draft.stage(sum);
  if (is_partial(sum) || long_axes(stage, AxisKind::Reduce).empty()) return;
  const int64_t lanes = lanes_for(stage);
  const int64_t terms = typical(reduced_axes(stage));
  const int64_t most = terms / lanes / kLeastSteps;
  const int64_t wanted = std::min(most, kEnoughThreads / lanes / typical(spatial_axes(stage)));
  const int64_t parts = draft.number(sum, "parts", wanted < 4 ? 1 : power_below(wanted),
                                     ladder(std::min(most, kEnoughBlocks)));
  if (parts == 1) return;
  const Name all = fuse_all(draft, sum, names_of(reduced_axes(stage)));
  cut_reduction(draft, sum, all, round_up(ceil_div(terms, parts), lanes));
}

/// Leaves a few terms to the stage itself, and gives the stages that make them, from the first.
Names grow_tree(Draft& draft, const Name& sum, int64_t lanes) {
  const Stage& stage = draft.stage(sum);
  lanes = std::min(lanes, power_below((2 * typical(reduced_axes(stage))) - 1));
  Names levels;
  for (; lanes > 1; lanes /= kFanIn) {
    draft.plan.apply(Rfactor{sum, fuse_all(draft, sum, names_of(reduced_axes(stage))), lanes});
    levels.push_back(loads_of(stage)[0].buffer->name);
    draft.scheduled.insert(levels.back());
  }
  return levels;
}

void bind_last_axis(Draft& draft, const Name& stage, const Name& index) {
  draft.plan.apply(Bind{stage, spatial_axes(draft.stage(stage)).back().name(), index});
}

void schedule_scalar(Draft& draft, const Name& sum) {
  spread(draft, sum);
  const Names levels = grow_tree(draft, sum, lanes_for(draft.stage(sum)));
  if (levels.empty()) return;
  const Name last = draft.stage(sum).axes[0].name();
  draft.plan.apply(Split{sum, last, kFanIn});  // for a loop that runs once, to put the tree in
  for (const Name& level : levels) {
    bind_last_axis(draft, level, "thread.x");
    draft.plan.apply(ComputeAt{level, sum, outer(last)});
  }
}

/// The reductions that give one number for each point of the root's first `depth` axes.
Names row_reductions(const Draft& draft, const Name& root, size_t depth) {
  Names members{root};
  for (auto plan = draft.plan.stages().rbegin(); plan != draft.plan.stages().rend(); ++plan) {
    const Stage& stage = plan->stage;
    const Dims& shape = stage.target.buffer->shape;
    const auto shares_rows = [&](const Name& consumer) {
      return contains(members, consumer) && reads_own_row(draft.stage(consumer), stage, depth);
    };
    if (stage.target.buffer->role == Role::Local && stage.combiner && shape.size() >= depth &&
        product(part(shape, depth)) == 1 && members.size() <= kMostMembers &&
        !draft.scheduled.contains(stage.name()) && !is_tiled_product(stage) &&
        std::ranges::all_of(draft.plan.consumers(stage.name()), shares_rows)) {
      members.push_back(stage.name());
    }
  }
  return part(members, 1);
}

void schedule_rows_with(Draft& draft, const Name& root, size_t depth, const Names& members) {
  const Axes axes = draft.stage(root).axes;
  const int64_t columns = typical(part(axes, depth));
  int64_t usual = std::min(power_below(columns / 2), kWarp);
  bool is_along = columns > 1;
  for (const Name& member : members) {
    usual = std::max(usual, lanes_for(draft.stage(member)));
    is_along = is_along || runs_along_terms(draft.stage(member));
  }
  const int64_t lanes = draft.number(root, "lanes", usual, {1, 4, 8, 16, 32, 64, 128, 256});
  // Smaller blocks, so long as they fill a warp, until there are enough of them.
  const int64_t least = is_along ? ceil_div(kWarp, lanes) : kWarp;
  const int64_t rows =
      std::min(std::max(least, power_below(typical(part(axes, 0, depth)) / kEnoughBlocks)),
               std::max<int64_t>(block_threads(draft, root) / lanes, 1));
  const Name row_index = is_along ? "thread.y" : "thread.x";
  const Name lane_index = is_along ? "thread.x" : "thread.y";

  const Name row = fuse_all(draft, root, names_of(part(axes, 0, depth)));
  if (axes.size() > depth) {
    const Name column = fuse_all(draft, root, names_of(part(axes, depth)));
    draft.plan.apply(Split{root, column, lanes});
    draft.plan.apply(Reorder{root, {inner(column), outer(column)}});
    draft.plan.apply(Bind{root, inner(column), lane_index});
  }
  draft.plan.apply(Split{root, row, rows});
  draft.plan.apply(Bind{root, outer(row), "block.x"});
  draft.plan.apply(Bind{root, inner(row), row_index});
  for (const Name& member : members) {
    draft.scheduled.insert(member);
    const Name own_row =
        fuse_all(draft, member, names_of(part(draft.stage(member).axes, 0, depth)));
    for (const Name& stage : joined(grow_tree(draft, member, lanes), {member})) {
      if (stage != member) bind_last_axis(draft, stage, lane_index);
      draft.plan.apply(Bind{stage, own_row, row_index});
      draft.plan.apply(ComputeAt{stage, root, outer(row)});
    }
  }
}

void schedule_with_reductions(Draft& draft, const Name& root) {
  constexpr int64_t kLongestRow = 64 << 10;
  const Axes axes = draft.stage(root).axes;
  Names members;
  size_t depth = 0;
  for (size_t d = 1; d <= axes.size() && spatial_axes(draft.stage(root)).size() == axes.size();
       ++d) {
    const Names found = row_reductions(draft, root, d);
    const bool fills_device =
        typical(part(axes, 0, d)) >= kEnoughBlocks || typical(part(axes, d)) <= kLongestRow;
    if (!found.empty() && found.size() >= members.size() && fills_device) {
      members = found;
      depth = d;
    }
  }
  if (members.empty()) return schedule_points(draft, root);
  // The parts are made in a launch of their own, so what they read can no longer be a member.
  for (const Name& member : members) {
    if (contains(row_reductions(draft, root, depth), member)) spread(draft, member);
  }
  schedule_rows_with(draft, root, depth, row_reductions(draft, root, depth));
}

}  // namespace

Name fuse_all(Draft& draft, const Name& stage, const Names& loops) {
  for (const Name& next : part(loops, 1)) draft.plan.apply(Fuse{stage, loops[0], next});
  return loops[0];
}

void fetch_together(Draft& draft, const Fetch& fetch) {
  const Name& stage = fetch.place.stage;
  const int64_t widest = kVectorBytes / size_of(draft.stage(stage).value->dtype);
  draft.plan.apply(
      Split{stage, fetch.fast, std::min(power_below(fetch.elements / fetch.threads), widest)});
  Names order = names_of(draft.stage(stage).axes);
  std::erase_if(order, [&](const Name& name) { return name == fetch.slow || name == fetch.fast; });
  draft.plan.apply(
      Reorder{stage, joined(order, {fetch.slow, outer(fetch.fast), inner(fetch.fast)})});
  draft.plan.apply(Fuse{stage, fetch.slow, outer(fetch.fast)});
  draft.plan.apply(Split{stage, fetch.slow, fetch.threads});
  draft.plan.apply(Reorder{stage, {inner(fetch.slow), outer(fetch.slow)}});
  draft.plan.apply(Bind{stage, inner(fetch.slow), "thread.x"});
  draft.annotate(stage, {outer(fetch.slow)}, LoopMode::Unrolled);
  draft.annotate(stage, {inner(fetch.fast)}, LoopMode::Vector);
  draft.plan.apply(fetch.place);
  draft.scheduled.insert(stage);
}

void inline_elementwise(Draft& draft) {
  constexpr int64_t kMostNodes = 512;  // in all its copies
  const auto name_of = [](const StagePlan& plan) { return plan.stage.name(); };
  for (const Name& name : map_each(draft.plan.stages(), name_of)) {
    const Stage& stage = draft.stage(name);
    if (stage.target.buffer->role != Role::Local || stage.combiner) continue;
    int64_t copies = 0;
    bool is_factor = false;
    for (const Name& consumer : draft.plan.consumers(name)) {
      copies +=
          std::ranges::count(loads_of(draft.stage(consumer)), stage.target.buffer, &Access::buffer);
      is_factor = is_factor || is_tiled_product(draft.stage(consumer));
    }
    int64_t nodes = 0;
    for_each_node(stage.value, [&](const ExprNode&) { nodes += copies; });
    if (!is_factor && (copies == 1 || nodes <= kMostNodes)) draft.plan.apply(ComputeInline{name});
  }
}

void schedule_grid(Draft& draft, const Name& root) {
  draft.scheduled.insert(root);
  const Stage& stage = draft.stage(root);
  if (stage.is_reduction()) {
    if (spatial_axes(stage).empty()) return schedule_scalar(draft, root);
    draft.plan.apply(CacheWrite{root});
  }
  for (const Name& sum : draft.private_producers(root)) {
    if (is_tiled_product(draft.stage(sum)) && reads_point_for_point(stage, draft.stage(sum)) &&
        spatial_axes(stage).size() == stage.axes.size() &&
        try_schedule_block_product(draft, root, sum)) {
      return;
    }
  }
  schedule_with_reductions(draft, root);
}

}  // namespace minitvm::schedule
