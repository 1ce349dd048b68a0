// The GPU's rules for everything but products. Neighbouring threads should touch neighbouring
// memory, so that their accesses are coalesced.
//
//   - Elementwise work gets a thread for each point, or for each short vector of points.
//   - A transpose goes through a tile in shared memory.
//   - For softmax and the like, a block takes a few rows. It reduces each across its threads in a
//     tree, and then computes the row's elements from the results.
//   - A reduction with too few results to fill the device gets a split-K, in an earlier launch.

#include <algorithm>
#include <bit>

#include "backend/schedule/device/threads.h"
#include "backend/schedule/rules/gpu.h"
#include "backend/schedule/rules/online.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kEnoughThreads = kEnoughBlocks * kBlockThreads;
/// How many partial results a thread combines at each level of a tree.
constexpr int64_t kFanIn = 8;
/// With at most this many reductions in a launch, their trees fit the shared memory of any device.
constexpr size_t kMostMembers = 8;

int64_t power_of_two_below(int64_t number) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(number, 1));
}

/// The likely number of points that the axes span. An unknown extent is taken to be longer than on
/// a CPU, since idle threads cost little.
int64_t likely_points(const Axes& axes) {
  const Dim points = product(extents_of(axes));
  return std::max<int64_t>(estimate(points) * (points.as_constant() ? 1 : 4), 1);
}

int64_t block_threads(ScheduleBuilder& builder, const Name& stage) {
  Ints options{64, 128, 256, 512, 1024};
  std::erase_if(options,
                [&](int64_t count) { return count > builder.machine.device->max_threads; });
  return builder.choose_number(stage, "threads", kBlockThreads, options);
}

// ---- Points

/// Schedules the root as a transpose, if it is one. Each tile is read along the source's memory,
/// and written along the target's.
bool try_transpose(ScheduleBuilder& builder, const Name& root) {
  const Stage& stage = builder.stage(root);
  const Axes axes = non_unit_axes(stage, AxisKind::Spatial);
  if (axes.size() < 2 || is_conditional(stage.value) ||
      stage.target.buffer->role == Role::Updated || !stage.others.empty() ||
      !has_only_spatial_axes(stage) || likely_points({axes.back()}) < kWarp / 2) {
    return false;
  }
  const std::vector<Access> loads = loads_of(stage);
  const Name across = axes.back().name();
  for (size_t load = 0; load < loads.size(); ++load) {
    const auto down = std::ranges::find_if(axes, std::bind_front(has_unit_stride, loads[load]));
    if (down >= axes.end() - 1 || likely_points({*down}) < kWarp / 2 ||
        !depends_on(loads[load], axes.back())) {
      continue;
    }
    if (!builder.choose_flag(root, "transpose in tiles", true)) return false;
    const Name row = down->name();
    Names blocks = names_of(stage.axes);
    for (const Name& axis : {row, across}) {
      builder.split(root, axis, kWarp);
      std::ranges::replace(blocks, axis, outer(axis));
    }
    builder.split(root, inner(row), kBlockThreads / kWarp);
    const Names inside{inner(inner(row)), inner(across), outer(inner(row))};
    builder.reorder(root, joined(blocks, inside));
    builder.parallel(root, blocks);
    builder.bind(root, inside[0], "thread.y");
    builder.bind(root, inside[1], "thread.x");
    builder.apply(root, across, Param::pack(static_cast<int64_t>(load), kWarp));
    schedule_fetch(builder, {.stage = packed(root, static_cast<int64_t>(load)),
                             .place = {root, blocks.back()},
                             .slow = inner(across),
                             .fast = row,
                             .elements = kWarp * kWarp,
                             .threads = kBlockThreads});
    return true;
  }
  return false;
}

/// Gives a thread to each point, or to each short vector of them.
void schedule_points(ScheduleBuilder& builder, const Name& root) {
  const Stage& stage = builder.stage(root);
  fuse_contiguous(builder, root, 0, AxisKind::Spatial);
  const Axes spatial = spatial_axes(stage);
  if (spatial.empty() || try_transpose(builder, root)) return;
  Names points = names_of(spatial);
  Names inside = names_of(stage.axes);
  std::erase_if(inside, [&](const Name& axis) { return contains(points, axis); });
  const int64_t lanes = std::min<int64_t>(kVectorBytes / size_of(stage.value->dtype), 4);
  if (mod(spatial.back().extent(), lanes) == 0 && inside.empty() &&
      builder.choose_flag(root, "vectors", likely_points(spatial) >= kEnoughThreads)) {
    builder.split(root, points.back(), lanes);
    inside = {inner(points.back())};
    points.back() = outer(points.back());
    builder.vectorize(root, inside[0]);
  }
  if (!inside.empty()) builder.reorder(root, joined(points, inside));
  const Name all = builder.fuse(root, points);
  builder.split(root, all, block_threads(builder, root));
  builder.bind(root, outer(all), "block.x");
  builder.bind(root, inner(all), "thread.x");
}

// ---- Reductions

/// Whether neighbouring threads should take neighbouring terms of one result.
bool is_contiguous_along_reduction(const Stage& stage) {
  const Axes reduced = non_unit_axes(stage, AxisKind::Reduce);
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  if (reduced.empty() || spatial.empty()) return true;
  return std::ranges::any_of(loads_of(stage), [&](const Access& access) {
    return has_unit_stride(access, reduced.back()) && depends_on(access, spatial.back());
  });
}

/// How many threads would share one result.
int64_t threads_per_result(const Stage& stage) {
  const int64_t terms = likely_points(reduction_axes(stage));
  if (is_contiguous_along_reduction(stage))
    return terms < 16 ? 1 : std::min(power_of_two_below(terms / 4), kBlockThreads);
  const bool is_busy = likely_points(spatial_axes(stage)) >= kEnoughThreads;
  return is_busy || terms < kWarp ? 1 : kBlockThreads / kWarp;
}

/// A few results of many terms would leave most of the device idle, so an earlier launch then
/// computes partial results.
void choose_split_k(ScheduleBuilder& builder, const Name& sum) {
  constexpr int64_t kLeastSteps = 16;
  const Stage& stage = builder.stage(sum);
  if (builder.plan()[sum].is_partial || non_unit_axes(stage, AxisKind::Reduce).empty()) return;
  const int64_t lanes = threads_per_result(stage);
  const int64_t terms = likely_points(reduction_axes(stage));
  const int64_t most = terms / lanes / kLeastSteps;
  const int64_t wanted =
      std::min(most, kEnoughThreads / lanes / likely_points(spatial_axes(stage)));
  const int64_t parts =
      builder.choose_number(sum, "parts", wanted < 4 ? 1 : power_of_two_below(wanted),
                            candidate_sizes(std::min(most, kEnoughBlocks)));
  if (parts == 1) return;
  const Name all = builder.fuse(sum, names_of(reduction_axes(stage)));
  split_k(builder, sum, all, round_up(ceil_div(terms, parts), lanes));
}

/// Turns a reduction into a tree, whose first level has `lanes` partial results. Gives the stages
/// of the levels in order. The stage itself combines the last few.
Names add_reduction_tree(ScheduleBuilder& builder, const Name& sum, int64_t lanes) {
  const Stage& stage = builder.stage(sum);
  lanes = std::min(lanes, power_of_two_below((2 * likely_points(reduction_axes(stage))) - 1));
  Names levels;
  for (; lanes > 1; lanes /= kFanIn) {
    builder.apply(sum, builder.fuse(sum, names_of(reduction_axes(stage))), Param::rfactor(lanes));
    levels.push_back(loads_of(stage)[0].buffer->name);
    builder.scheduled.insert(levels.back());
  }
  return levels;
}

void bind_last_axis(ScheduleBuilder& builder, const Name& stage, const Name& index) {
  builder.bind(stage, spatial_axes(builder.stage(stage)).back().name(), index);
}

/// Schedules a reduction to a single number, which one block finishes.
void schedule_scalar(ScheduleBuilder& builder, const Name& sum) {
  choose_split_k(builder, sum);
  const Names levels = add_reduction_tree(builder, sum, threads_per_result(builder.stage(sum)));
  if (levels.empty()) return;
  const Name last = builder.stage(sum).axes[0].name();
  builder.split(sum, last, kFanIn);  // this makes a loop that runs once, to hold the tree
  for (const Name& level : levels) {
    bind_last_axis(builder, level, "thread.x");
    builder.compute_at(level, {sum, outer(last)});
  }
}

/// The reductions that give one number for each point of the root's first `depth` axes.
Names row_reductions(const ScheduleBuilder& builder, const Name& root, size_t depth) {
  Names members{root};
  for (auto plan = builder.plan().stages.rbegin(); plan != builder.plan().stages.rend(); ++plan) {
    const Stage& stage = plan->stage;
    const Dims& shape = stage.target.buffer->shape;
    const auto shares_rows = [&](const Name& consumer) {
      return contains(members, consumer) && reads_own_row(builder.stage(consumer), stage, depth);
    };
    if (stage.target.buffer->role == Role::Local && stage.combiner && !stage.is_online() &&
        shape.size() >= depth && product(part(shape, depth)) == 1 &&
        members.size() <= kMostMembers && !builder.scheduled.contains(stage.name()) &&
        !is_tiled_product(builder.plan(), stage) &&
        std::ranges::all_of(builder.plan().consumers(stage.name()), shares_rows)) {
      members.push_back(stage.name());
    }
  }
  return part(members, 1);
}

/// A row is one point of the root's first `depth` axes. A block takes a few rows, and `lanes`
/// threads share each. They compute the row's reductions, the `members`, and then its elements.
void schedule_rows_with(ScheduleBuilder& builder, const Name& root, size_t depth,
                        const Names& members) {
  const Axes axes = builder.stage(root).axes;
  const int64_t columns = likely_points(part(axes, depth));
  int64_t usual = std::min(power_of_two_below(columns / 2), kWarp);
  bool is_along = columns > 1;
  for (const Name& member : members) {
    usual = std::max(usual, threads_per_result(builder.stage(member)));
    is_along = is_along || is_contiguous_along_reduction(builder.stage(member));
  }
  const int64_t lanes =
      builder.choose_number(root, "lanes", usual, {1, 4, 8, 16, 32, 64, 128, 256});
  // Blocks get fewer rows until there are enough blocks, so long as each still fills a warp.
  const int64_t least = is_along ? ceil_div(kWarp, lanes) : kWarp;
  const int64_t rows = std::min(
      std::max(least, power_of_two_below(likely_points(part(axes, 0, depth)) / kEnoughBlocks)),
      std::max<int64_t>(block_threads(builder, root) / lanes, 1));
  const Name row_index = is_along ? "thread.y" : "thread.x";
  const Name lane_index = is_along ? "thread.x" : "thread.y";

  const Name row = builder.fuse(root, names_of(part(axes, 0, depth)));
  if (axes.size() > depth) {
    const Name column = builder.fuse(root, names_of(part(axes, depth)));
    builder.split(root, column, lanes);
    builder.reorder(root, {inner(column), outer(column)});
    builder.bind(root, inner(column), lane_index);
  }
  builder.split(root, row, rows);
  builder.bind(root, outer(row), "block.x");
  builder.bind(root, inner(row), row_index);
  for (const Name& member : members) {
    builder.scheduled.insert(member);
    const Name own_row = builder.fuse(member, names_of(part(builder.stage(member).axes, 0, depth)));
    for (const Name& stage : joined(add_reduction_tree(builder, member, lanes), {member})) {
      if (stage != member) bind_last_axis(builder, stage, lane_index);
      builder.bind(stage, own_row, row_index);
      builder.compute_at(stage, {root, outer(row)});
    }
  }
}

/// Looks for the choice of rows that lets the most reductions share the launch with the root.
void schedule_with_reductions(ScheduleBuilder& builder, const Name& root) {
  constexpr int64_t kLongestRow = 64 << 10;
  const Axes axes = builder.stage(root).axes;
  Names members;
  size_t depth = 0;
  for (size_t d = 1; d <= axes.size() && has_only_spatial_axes(builder.stage(root)); ++d) {
    const Names found = row_reductions(builder, root, d);
    const bool fills_device = likely_points(part(axes, 0, d)) >= kEnoughBlocks ||
                              likely_points(part(axes, d)) <= kLongestRow;
    if (!found.empty() && found.size() >= members.size() && fills_device) {
      members = found;
      depth = d;
    }
  }
  if (members.empty()) return schedule_points(builder, root);
  // A split-K's parts are made in a launch of their own, so a reduction that they read has to be
  // too, and is no longer a member.
  for (const Name& member : members) {
    if (contains(row_reductions(builder, root, depth), member)) choose_split_k(builder, member);
  }
  schedule_rows_with(builder, root, depth, row_reductions(builder, root, depth));
}

}  // namespace

void schedule_fetch(ScheduleBuilder& builder, const CooperativeFetch& fetch) {
  const Name& stage = fetch.stage;
  const int64_t widest = kVectorBytes / size_of(builder.stage(stage).value->dtype);
  builder.split(stage, fetch.fast,
                std::min(power_of_two_below(fetch.elements / fetch.threads), widest));
  Names order = names_of(builder.stage(stage).axes);
  std::erase_if(order, [&](const Name& name) { return name == fetch.slow || name == fetch.fast; });
  builder.reorder(stage, joined(order, {fetch.slow, outer(fetch.fast), inner(fetch.fast)}));
  builder.fuse(stage, {fetch.slow, outer(fetch.fast)});
  builder.split(stage, fetch.slow, fetch.threads);
  builder.reorder(stage, {inner(fetch.slow), outer(fetch.slow)});
  builder.bind(stage, inner(fetch.slow), "thread.x");
  builder.unroll(stage, {outer(fetch.slow)});
  builder.vectorize(stage, inner(fetch.fast));
  builder.compute_at(stage, fetch.place);
  builder.scheduled.insert(stage);
}

void inline_elementwise(ScheduleBuilder& builder) {
  constexpr int64_t kMostNodes = 512;  // summed over all of a stage's copies
  for (const Name& name : map_each(builder.plan().stages, std::mem_fn(&StagePlan::name))) {
    const Stage& stage = builder.stage(name);
    if (stage.target.buffer->role != Role::Local || stage.combiner || !stage.others.empty())
      continue;
    int64_t copies = 0;
    bool is_factor = false;
    for (const Name& consumer : builder.plan().consumers(name)) {
      copies += std::ranges::count(loads_of(builder.stage(consumer)), stage.target.buffer,
                                   &Access::buffer);
      is_factor = is_factor || is_tiled_product(builder.plan(), builder.stage(consumer));
    }
    int64_t nodes = 0;
    for_each_node(stage.value, [&](const ExprNode&) { nodes += copies; });
    if (!is_factor && (copies == 1 || nodes <= kMostNodes))
      builder.apply(name, Param::compute_inline());
  }
}

void schedule_on_gpu(ScheduleBuilder& builder, const Name& root) {
  const Stage& stage = builder.stage(root);
  if (const auto softmax = softmax_under(builder, root)) {
    return schedule_gpu_attention(builder, root, *softmax);
  }
  const bool is_nested = builder.is_nested(root);
  if (stage.is_online()) return schedule_points(builder, root);
  if (stage.is_reduction() && (!is_nested || is_tiled_product(builder.plan(), stage))) {
    if (spatial_axes(stage).empty()) return schedule_scalar(builder, root);
    builder.apply(root, Param::cache_write());
  }
  for (const Name& sum : builder.private_producers(root)) {
    if (is_tiled_product(builder.plan(), builder.stage(sum)) &&
        reads_elementwise(stage, builder.stage(sum)) && has_only_spatial_axes(stage) &&
        try_schedule_gpu_product(builder, root, sum)) {
      return;
    }
  }
  is_nested ? schedule_within_block(builder, root) : schedule_with_reductions(builder, root);
}

}  // namespace minitvm::schedule
