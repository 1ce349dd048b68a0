// The steps that add or remove stages.

#include <algorithm>

#include "backend/schedule/domain.h"
#include "backend/schedule/plan.h"
#include "backend/schedule/winograd.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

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

/// Takes the loops of one kind out of a plan, with their history.
void drop_loops(StagePlan& plan, AxisKind kind) {
  std::erase_if(plan.loops, [&](const Loop& loop) { return loop.kind == kind; });
  std::erase_if(plan.history, [&](const Reshaping& past) { return past.kind == kind; });
}

void expect_distinct_names(const StagePlan& plan) {
  for (const Loop& loop : plan.loops) {
    const auto is_alike = [&](const Axis& axis) { return axis.name() == loop.name; };
    if (std::ranges::count(plan.loops, loop.name, &Loop::name) > 1 ||
        std::ranges::count_if(plan.stage.axes, is_alike) > 1) {
      refuse("{} exists already", loop.name);
    }
  }
}

Expr identity_for(const Stage& stage) {
  return literal(identity_of(stage.combiner.value(), stage.value->dtype).value());
}

/// The stage, with its reduction loops as they now stand for its reduction axes.
Stage with_loops_as_axes(StagePlan plan) {
  Stage stage = plan.stage;
  stage.axes = axes_of_kind(stage.axes, AxisKind::Spatial);
  drop_loops(plan, AxisKind::Spatial);
  plan.stage.axes = axes_of_kind(plan.stage.axes, AxisKind::Reduce);
  const Domain domain = replay(plan, extents_of(plan.stage.axes));

  Substitution coordinates;
  for (size_t i = 0; i < domain.offsets.size(); ++i) {
    coordinates.emplace(plan.stage.axes[i].symbol, domain.offsets[i]);
  }
  substitute_in(stage, coordinates);
  for (const Condition& inside : domain.guards) {
    stage.value = guard(inside, stage.value, identity_for(stage));
  }
  Substitution renamed;
  for (const auto& [loop, variable] : domain.leaves) {
    stage.axes.push_back({Symbol::index(loop.name, variable.extent()), AxisKind::Reduce});
    renamed.emplace(variable, stage.axes.back().symbol);
  }
  substitute_in(stage, renamed);
  return stage;
}

}  // namespace

StagePlan& Plan::add_producer(const Name& consumer, Stage producer) {
  for (const StagePlan& plan : stages_) {
    for (const Access& access : joined(loads_of(plan.stage), {plan.stage.target})) {
      if (access.buffer->name == producer.name()) refuse("{} exists already", producer.name());
    }
  }
  StagePlan& added = *stages_.emplace(find(consumer), std::move(producer));
  expect_distinct_names(added);
  return added;
}

void Plan::run(const CacheRead& step) {
  Stage& stage = find(step.stage)->stage;
  const std::vector<Access> loads = loads_of(stage);
  const auto read = std::ranges::find(loads, step.buffer,
                                      [](const Access& access) { return access.buffer->name; });
  if (read == loads.end()) refuse("{} does not read {}", step.stage, step.buffer);
  if (read->buffer == stage.target.buffer) refuse("the stage writes that buffer too");
  const Axes axes = make_axes("i", read->buffer->shape);
  const Stage copy =
      local_stage(copied(step.stage, step.buffer), axes, load(read->buffer, coordinates_of(axes)));
  add_producer(step.stage, copy);
  kernel::replace_reads(stage, read->buffer,
                        [&](const Dims& index) { return load(copy.target.buffer, index); });
}

/// The reduction loops move with the work, and the spatial ones stay.
void Plan::run(const CacheWrite& step) {
  StagePlan& plan = *find(step.stage);
  Stage& stage = plan.stage;
  if (stage.target.buffer->role == Role::Updated ||
      !axes_of_kind(stage.axes, AxisKind::Ordered).empty()) {
    refuse("the stage reads its own target");
  }
  StagePlan reducing = plan;
  drop_loops(reducing, AxisKind::Spatial);
  StagePlan& work = add_producer(
      step.stage,
      with_own_axes(local_stage(cached(step.stage), stage.axes, stage.value, stage.combiner)));
  drop_loops(work, AxisKind::Reduce);
  append(work.loops, reducing.loops);
  work.history = reducing.history;

  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
  stage = {spatial, stage.target, load(work.stage.target.buffer, coordinates_of(spatial))};
  drop_loops(plan, AxisKind::Reduce);
}

void Plan::run(const ComputeInline& step) {
  const Stage stage = find(step.stage)->stage;
  if (stage.target.buffer->role != Role::Local) refuse("an output must be written");
  if (stage.combiner) refuse("a reduction needs loops of its own");
  for (const StagePlan& plan : stages_) {
    if (plan.place && plan.place->consumer == step.stage) {
      refuse("{} is computed in its loops", plan.stage.name());
    }
  }
  stages_.erase(find(step.stage));
  replace_reads(stage.target.buffer, [&](const Dims& index) {
    Substitution at;
    for (size_t i = 0; i < index.size(); ++i) at.emplace(stage.axes[i].symbol, index[i]);
    return substitute(stage.value, at);
  });
}

void Plan::run(const Pack& step) {
  StagePlan& plan = *find(step.stage);
  Stage& stage = plan.stage;
  const std::vector<Access> loads = loads_of(stage.value);
  if (step.load < 0 || step.load >= std::ssize(loads)) refuse("there is no such load");
  const Access& source = loads[step.load];
  if (is_conditional(stage.value) || !stage.data_indices.empty() ||
      source.buffer == stage.target.buffer) {
    refuse("the load cannot be made ahead of the stage");
  }
  expect_factor(step.width);
  const Axis& along = stage.axes[plan.axis_position(step.axis)];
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
  StagePlan& plan = *find(step.stage);
  if (plan.loops[plan.position(step.loop)].kind != AxisKind::Reduce || !plan.stage.is_reduction()) {
    refuse("it is no reduction loop");
  }
  for (const Loop& loop : plan.loops) {
    if (loop.kind == AxisKind::Reduce && loop.mode != LoopMode::Serial) {
      refuse("{} is already annotated", loop.name);
    }
  }
  Stage work = with_loops_as_axes(plan);
  const auto factored = std::ranges::find(work.axes, step.loop, &Axis::name);
  Axis lane{factored->symbol};
  if (step.width == 0) {
    work.axes.erase(factored);
  } else {
    expect_factor(step.width);
    const Tiles tiles(*factored, step.width, AxisKind::Reduce);
    work.value = guard(tiles.inside, substitute(work.value, {{lane.symbol, tiles.coordinate}}),
                       identity_for(work));
    *factored = tiles.tile;
    lane = tiles.lane;
  }
  const Axes spatial = axes_of_kind(work.axes, AxisKind::Spatial);
  const bool leads = step.width == 0 && plan.position(step.loop) == 0;
  work.axes.insert(work.axes.begin() + (leads ? 0 : std::ssize(spatial)), lane);
  Name name = partial(step.stage);
  const auto is_taken = [&](const StagePlan& other) { return other.stage.name() == name; };
  for (int level = 2; std::ranges::any_of(stages_, is_taken); ++level) {
    name = partial(step.stage) + std::to_string(level);
  }
  const Stage parts = with_own_axes(local_stage(name, work.axes, work.value, work.combiner));
  add_producer(step.stage, parts);

  plan.stage.axes = joined(spatial, {{lane.symbol, AxisKind::Reduce}});
  plan.stage.value =
      load(parts.target.buffer, coordinates_of(leads ? joined({lane}, spatial) : plan.stage.axes));
  const auto first =
      std::ranges::find(plan.loops, AxisKind::Reduce, &Loop::kind) - plan.loops.begin();
  drop_loops(plan, AxisKind::Reduce);
  plan.loops.insert(plan.loops.begin() + first, {lane.name(), AxisKind::Reduce});
  expect_distinct_names(plan);
}

void Plan::run(const Winograd& step) {
  StagePlan& plan = *find(step.stage);
  const auto is_about_it = [&](const Step& other) {
    return std::visit([&](const auto& kind) { return kind.stage == step.stage; }, other);
  };
  if (std::ranges::count_if(steps_, is_about_it) > 1) {
    refuse("it must come before the stage's other steps");
  }
  const WinogradStages made = winograd_stages(plan.stage, step.tile);
  for (const Stage& stage : made.producers) add_producer(step.stage, stage);
  plan = StagePlan(made.result);
  for (const Step& implied : made.steps)
    std::visit([this](const auto& kind) { run(kind); }, implied);
}

}  // namespace minitvm::schedule
