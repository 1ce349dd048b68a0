#include "schedule/plan.h"

#include <algorithm>

namespace minitvm::schedule {
namespace {

using namespace kernel;

size_t axis_position(const Stage& stage, const Name& axis) {
  const size_t position = index_of(map_each(stage.axes, std::mem_fn(&Axis::name)), axis);
  if (position == stage.axes.size()) refuse("{} has no axis {}", stage.name(), axis);
  return position;
}

void expect_factor(int64_t factor) {
  if (factor < 1 || factor > kMaxExtent) refuse("{} is no usable factor", factor);
}

void expect_serial(const Loop& loop) {
  if (loop.mode != LoopMode::Serial) refuse("{} is already annotated", loop.name);
}

/// The two axes that `axis` splits into, and the coordinate that they stand for.
struct Tiles {
  Tiles(const Axis& axis, int64_t width, AxisKind outer_kind)
      : tile{Symbol::index(outer(axis.name()), ceildiv(axis.extent(), width)), outer_kind},
        lane{Symbol::index(inner(axis.name()), width)},
        coordinate(flatten(coordinates_of({tile, lane}), extents_of({tile, lane}))),
        inside(at_most(coordinate, axis.extent() - 1)) {}

  Axis tile;
  Axis lane;
  Dim coordinate;
  Condition inside;
};

/// Gives the axes symbols of their own, for a stage that is made from another.
Stage with_own_axes(Stage stage) {
  Substitution renamed;
  for (Axis& axis : stage.axes) {
    const Symbol own = Symbol::index(axis.name(), axis.extent());
    renamed.emplace(std::exchange(axis.symbol, own), own);
  }
  substitute_in(stage, renamed);
  return stage;
}

}  // namespace

StagePlan::StagePlan(Stage definition)
    : stage(std::move(definition)),
      loops(map_each(stage.axes, [](const Axis& axis) { return Loop{axis.name(), axis.kind}; })) {}

size_t StagePlan::position(const Name& loop) const {
  const auto found = std::ranges::find(loops, loop, &Loop::name);
  if (found == loops.end()) refuse("{} has no loop {}", stage.name(), loop);
  return found - loops.begin();
}

Plan::Plan(const Kernel& kernel) : stages_(kernel.stages.begin(), kernel.stages.end()) {}

void Plan::apply(const Step& step) {
  try {
    std::visit([this](const auto& kind) { run(kind); }, step);
  } catch (const Illegal& reason) {
    refuse("{}: {}", to_string(step), reason.what());
  }
  steps_.push_back(step);
}

const StagePlan& Plan::operator[](const Name& stage) const {
  for (const StagePlan& plan : stages_) {
    if (plan.stage.name() == stage) return plan;
  }
  refuse("there is no stage {}", stage);
}

Names Plan::consumers(const Name& stage) const {
  Names names;
  for (const StagePlan& plan : stages_) {
    const auto reads = [&](const Access& access) { return access.buffer->name == stage; };
    if (std::ranges::any_of(loads_of(plan.stage), reads)) names.push_back(plan.stage.name());
  }
  return names;
}

void Plan::run(const Split& step) {
  StagePlan& plan = *find(step.stage);
  const auto at = plan.loops.begin() + plan.position(step.loop);
  expect_factor(step.factor);
  expect_serial(*at);
  for (const Name& name : {outer(step.loop), inner(step.loop)}) {
    if (std::ranges::count(plan.loops, name, &Loop::name) != 0) refuse("{} exists already", name);
  }
  at->name = outer(step.loop);
  plan.loops.insert(at + 1, {inner(step.loop), at->kind});
  plan.history.emplace_back(step);
}

void Plan::run(const Fuse& step) {
  StagePlan& plan = *find(step.stage);
  const size_t at = plan.position(step.outer);
  if (plan.position(step.inner) != at + 1) refuse("the loops are not neighbours");
  if (plan.loops[at].kind != plan.loops[at + 1].kind) refuse("the loops differ in kind");
  expect_serial(plan.loops[at]);
  expect_serial(plan.loops[at + 1]);
  plan.loops.erase(plan.loops.begin() + at + 1);
  if (plan.history.empty() &&
      axis_position(plan.stage, step.inner) == axis_position(plan.stage, step.outer) + 1) {
    merge_axes(plan, axis_position(plan.stage, step.outer));
  } else {
    plan.history.emplace_back(step);
  }
}

void Plan::run(const Reorder& step) {
  StagePlan& plan = *find(step.stage);
  const auto from = map_each(step.loops, [&](const Name& name) { return plan.position(name); });
  auto to = from;
  std::ranges::sort(to);
  if (std::ranges::adjacent_find(to) != to.end()) refuse("a loop is listed twice");
  std::vector<Loop> loops = plan.loops;
  for (size_t i = 0; i < from.size(); ++i) loops[to[i]] = plan.loops[from[i]];

  const auto ordered = [](std::vector<Loop> all) {
    std::erase_if(all, [](const Loop& loop) { return loop.kind != AxisKind::Ordered; });
    return map_each(all, std::mem_fn(&Loop::name));
  };
  if (ordered(loops) != ordered(plan.loops)) refuse("ordered loops must keep their order");
  plan.loops = std::move(loops);
}

void Plan::run(const Annotate& step) {
  StagePlan& plan = *find(step.stage);
  Loop& loop = plan.loops[plan.position(step.loop)];
  if (step.mode == LoopMode::Parallel && loop.kind != AxisKind::Spatial) {
    refuse("its iterations write the same elements");
  }
  if (step.mode == LoopMode::Vector && loop.kind == AxisKind::Ordered) {
    refuse("its iterations must run in order");
  }
  loop.mode = step.mode;
}

void Plan::run(const CacheWrite& step) {
  StagePlan& plan = untouched(step.stage);
  const Stage& stage = plan.stage;
  if (stage.target.buffer->role == Role::Updated ||
      !axes_of_kind(stage.axes, AxisKind::Ordered).empty()) {
    refuse("the stage reads its own target");
  }
  const Stage work =
      with_own_axes(local_stage(cached(step.stage), stage.axes, stage.value, stage.combiner));
  add_producer(step.stage, work);
  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
  plan = StagePlan({spatial, stage.target, load(work.target.buffer, coordinates_of(spatial))});
}

void Plan::run(const ComputeAt& step) {
  StagePlan& plan = *find(step.stage);
  if (plan.stage.target.buffer->role != Role::Local) refuse("an output is computed whole");
  find(step.consumer)->position(step.loop);
  plan.place = step;
}

void Plan::run(const Pack& step) {
  Stage& stage = find(step.stage)->stage;
  const std::vector<Access> loads = loads_of(stage.value);
  if (step.load < 0 || step.load >= std::ssize(loads)) refuse("there is no such load");
  const Access& source = loads[step.load];
  if (is_conditional(stage.value) || !stage.data_indices.empty() ||
      source.buffer == stage.target.buffer) {
    refuse("the load cannot be made ahead of the stage");
  }
  expect_factor(step.width);
  const Axis& along = stage.axes[axis_position(stage, step.axis)];
  const Tiles tiles(along, step.width, AxisKind::Spatial);

  Axes axes;
  Dims index;
  const auto add_axes = [&](bool spatial) {
    for (const Axis& axis : stage.axes) {
      const auto uses_axis = [&](const Dim& dim) { return mentions(dim, axis.symbol); };
      if ((axis.kind == AxisKind::Spatial) != spatial || axis.symbol == along.symbol ||
          std::ranges::none_of(source.index, uses_axis)) {
        continue;
      }
      axes.push_back({axis.symbol});
      index.emplace_back(axis.symbol);
    }
  };
  add_axes(true);
  axes.push_back(tiles.tile);
  index.push_back(floordiv(along.symbol, step.width));
  add_axes(false);
  axes.push_back(tiles.lane);
  index.push_back(mod(along.symbol, step.width));

  const Expr element =
      load(source.buffer, substitute(source.index, {{along.symbol, tiles.coordinate}}));
  const Stage copy = with_own_axes(local_stage(packed(step.stage, step.load), axes,
                                               guard(tiles.inside, element, zero(element->dtype))));
  add_producer(step.stage, copy);
  stage.value = replace_loads(stage.value, [&](const Access& access) {
    const bool chosen = access.buffer == source.buffer && access.index == source.index;
    return chosen ? load(copy.target.buffer, index) : load(access.buffer, access.index);
  });
}

void Plan::run(const Rfactor& step) {
  StagePlan& plan = untouched(step.stage);
  const Stage& stage = plan.stage;
  const size_t position = axis_position(stage, step.axis);
  const Axis& axis = stage.axes[position];
  if (!stage.is_reduction() || axis.kind != AxisKind::Reduce) refuse("it is no reduction axis");
  expect_factor(step.width);
  const Tiles tiles(axis, step.width, AxisKind::Reduce);
  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);

  Axes axes = stage.axes;
  axes[position] = tiles.tile;
  axes.insert(axes.begin() + std::ssize(spatial), tiles.lane);
  const Expr term = guard(tiles.inside, substitute(stage.value, {{axis.symbol, tiles.coordinate}}),
                          literal(identity_of(*stage.combiner, stage.value->dtype).value()));
  const Stage parts = with_own_axes(local_stage(partial(step.stage), axes, term, stage.combiner));
  add_producer(step.stage, parts);

  const Axes final_axes = joined(spatial, {{tiles.lane.symbol, AxisKind::Reduce}});
  plan = StagePlan({final_axes, stage.target, load(parts.target.buffer, coordinates_of(final_axes)),
                    stage.combiner});
}

void Plan::run(const Prefetch& step) const { (*this)[step.stage].position(step.loop); }

std::list<StagePlan>::iterator Plan::find(const Name& stage) {
  const StagePlan* wanted = &(*this)[stage];
  return std::ranges::find_if(stages_, [&](const StagePlan& plan) { return &plan == wanted; });
}

StagePlan& Plan::untouched(const Name& stage) {
  StagePlan& plan = *find(stage);
  if (!plan.history.empty() || plan.place) refuse("it must come before the stage's other steps");
  return plan;
}

void Plan::add_producer(const Name& consumer, Stage producer) {
  for (const StagePlan& plan : stages_) {
    if (plan.stage.name() == producer.name()) refuse("{} exists already", producer.name());
  }
  stages_.emplace(find(consumer), std::move(producer));
}

/// Fuses two axes in the stage's definition, and in its storage if that is ours. A consumer with
/// the same fused loop then reads an exact range, where a box around two axes would be too large.
void Plan::merge_axes(StagePlan& plan, size_t first) {
  Stage& stage = plan.stage;
  const Axes pair = part(stage.axes, first, first + 2);
  const Dims shape = extents_of(pair);
  const Axis merged{Symbol::index(pair[0].name(), product(shape)), pair[0].kind};
  const Dims coordinates = unflatten(merged.symbol, shape);
  substitute_in(stage, {{pair[0].symbol, coordinates[0]}, {pair[1].symbol, coordinates[1]}});
  stage.axes[first] = merged;
  stage.axes.erase(stage.axes.begin() + first + 1);

  const Buffer old = stage.target.buffer;
  if (old->role != Role::Local || merged.kind != AxisKind::Spatial) return;
  stage = local_stage(old->name, stage.axes, stage.value, stage.combiner);
  const auto reindex = [&](const Access& access) {
    if (access.buffer != old) return load(access.buffer, access.index);
    Dims index = access.index;
    index[first] = flatten(part(index, first, first + 2), shape);
    index.erase(index.begin() + first + 1);
    return load(stage.target.buffer, index);
  };
  for (StagePlan& other : stages_) {
    transform_exprs(other.stage, [&](const Expr& expr) { return replace_loads(expr, reindex); });
  }
}

}  // namespace minitvm::schedule
