// The transforms that rearrange, annotate and place loops.

#include <algorithm>
#include <array>

#include "backend/schedule/transforms/transforms.h"

namespace minitvm::schedule::transforms {
namespace {

using namespace kernel;

void expect_serial(const Loop& loop) {
  if (loop.mode != LoopMode::Serial || !loop.binding.empty()) {
    refuse("{} is already annotated", loop.name);
  }
}

void annotate(StagePlan& stage, const Name& name, LoopMode mode) {
  Loop& loop = stage.loops[stage.position(name)];
  if (loop.mode != mode) expect_serial(loop);
  if (mode == LoopMode::Parallel && loop.kind != AxisKind::Spatial) {
    refuse("its iterations write the same elements");
  }
  const bool is_ordered =
      loop.kind == AxisKind::Ordered || (loop.kind == AxisKind::Reduce && stage.stage.is_online());
  if (mode == LoopMode::Vector && is_ordered) {
    refuse("its iterations must run in order");
  }
  loop.mode = mode;
}

/// Fuses two axes in the stage's definition, and in its buffer too if that is Local. A consumer
/// with the same fused loop then reads an exact range, where a box around two axes would be too
/// large.
void merge_axes(Plan& plan, Stage& stage, size_t first) {
  const Axes pair = part(stage.axes, first, first + 2);
  const Dims shape = extents_of(pair);
  const Axis merged{Symbol::index(pair[0].name(), product(shape)), pair[0].kind};
  const Dims coordinates = unflatten(merged.symbol, shape);
  substitute_in(stage, {{pair[0].symbol, coordinates[0]}, {pair[1].symbol, coordinates[1]}});
  stage.axes[first] = merged;
  stage.axes.erase(stage.axes.begin() + first + 1);

  const Buffers old = stage.outputs();
  if (old[0]->role != Role::Local || merged.kind != AxisKind::Spatial) return;
  stage = as_local(stage.name(), stage);
  for (size_t i = 0; i < old.size(); ++i) {
    plan.replace_reads(old[i], [&, merged_buffer = stage.outputs()[i]](Dims index) {
      index[first] = flatten(part(index, first, first + 2), shape);
      index.erase(index.begin() + first + 1);
      return load(merged_buffer, index);
    });
  }
}

}  // namespace

void expect_factor(int64_t factor) {
  if (factor < 1 || factor > kMaxExtent) refuse("{} is no usable factor", factor);
}

void split(StagePlan& stage, const Name& loop, int64_t factor) {
  const auto at = stage.loops.begin() + stage.position(loop);
  expect_factor(factor);
  expect_serial(*at);
  for (const Name& name : {outer(loop), inner(loop)}) {
    if (std::ranges::count(stage.loops, name, &Loop::name) != 0) refuse("{} exists already", name);
  }
  at->name = outer(loop);
  stage.relations.push_back({LoopRelation::Split{loop, factor}, at->kind});
  stage.loops.insert(at + 1, {inner(loop), at->kind});
}

void fuse(Plan& plan, StagePlan& stage, const Name& outer_loop, const Name& inner_loop) {
  const size_t at = stage.position(outer_loop);
  if (stage.position(inner_loop) != at + 1) refuse("the loops are not neighbours");
  if (stage.loops[at].kind != stage.loops[at + 1].kind) refuse("the loops differ in kind");
  expect_serial(stage.loops[at]);
  expect_serial(stage.loops[at + 1]);
  stage.loops.erase(stage.loops.begin() + at + 1);
  if (stage.relations.empty() &&
      stage.axis_position(inner_loop) == stage.axis_position(outer_loop) + 1) {
    merge_axes(plan, stage.stage, stage.axis_position(outer_loop));
  } else {
    stage.relations.push_back({LoopRelation::Fuse{outer_loop, inner_loop}, stage.loops[at].kind});
  }
}

void reorder(StagePlan& stage, const Names& order) {
  const auto from = map_each(order, [&](const Name& name) { return stage.position(name); });
  auto to = from;
  std::ranges::sort(to);
  if (std::ranges::adjacent_find(to) != to.end()) refuse("a loop is listed twice");
  std::vector<Loop> loops = stage.loops;
  for (size_t i = 0; i < from.size(); ++i) loops[to[i]] = stage.loops[from[i]];

  const auto ordered = [](std::vector<Loop> all) {
    std::erase_if(all, [](const Loop& loop) { return loop.kind != AxisKind::Ordered; });
    return map_each(all, std::mem_fn(&Loop::name));
  };
  if (ordered(loops) != ordered(stage.loops)) refuse("ordered loops must keep their order");
  stage.loops = std::move(loops);
}

void tile(StagePlan& stage, const Names& loops, const Ints& sizes) {
  for (size_t i = 0; i < loops.size(); ++i) split(stage, loops[i], sizes[i]);
  reorder(stage, joined(map_each(loops, outer), map_each(loops, inner)));
}

void parallel(StagePlan& stage, const Name& loop) { annotate(stage, loop, LoopMode::Parallel); }

void vectorize(StagePlan& stage, const Name& loop, int64_t width) {
  if (width == 0) return annotate(stage, loop, LoopMode::Vector);
  split(stage, loop, width);
  Names order = stage.loop_names();
  std::erase(order, inner(loop));
  reorder(stage, joined(order, {inner(loop)}));
  annotate(stage, inner(loop), LoopMode::Vector);
}

void unroll(StagePlan& stage, const Name& loop, int64_t factor) {
  if (factor != 0) split(stage, loop, factor);
  annotate(stage, factor != 0 ? inner(loop) : loop, LoopMode::Unrolled);
}

void bind_to(StagePlan& stage, const Name& loop, const Name& index) {
  const Names indices{"block.x", "block.y", "block.z", "thread.x", "thread.y", "thread.z"};
  using enum LoopMode;
  const std::array modes{Parallel, Parallel, Parallel, ThreadX, ThreadY, ThreadZ};
  if (!contains(indices, index)) refuse("the indices are {}", join(indices));
  Loop& bound = stage.loops[stage.position(loop)];
  expect_serial(bound);
  if (bound.kind != AxisKind::Spatial) refuse("its iterations write the same elements");
  if (std::ranges::count(stage.loops, index, &Loop::binding) != 0) {
    refuse("another loop is bound to {}", index);
  }
  bound.binding = index;
  bound.mode = modes.at(index_of(indices, index));
}

void compute_at(const Plan& plan, StagePlan& stage, const LoopRef& place) {
  if (stage.stage.target.buffer->role != Role::Local) refuse("an output is computed whole");
  plan[place.stage].position(place.loop);  // refuses a loop that does not exist
  stage.place = place;
}

void store_at(const Plan& plan, StagePlan& stage, const LoopRef& place) {
  if (!stage.place) refuse("the stage is computed whole; use compute_at first");
  plan[place.stage].position(place.loop);  // refuses a loop that does not exist
  stage.store_place = place;
}

void prefetch(Plan& plan, const StagePlan& stage, const Name& loop, const Name& buffer) {
  stage.position(loop);  // refuses a loop that does not exist
  plan.prefetches.push_back({{stage.name(), loop}, buffer});
}

}  // namespace minitvm::schedule::transforms
