// The transforms that add or remove stages.

#include <algorithm>

#include "backend/schedule/domain.h"
#include "backend/schedule/transforms/transforms.h"

namespace minitvm::schedule::transforms {
namespace {

using namespace kernel;

/// The two axes that `axis` splits into, and the coordinate that they stand for.
struct SplitAxis {
  SplitAxis(const Axis& axis, int64_t width, AxisKind outer_kind)
      : tile{Symbol::index(outer(axis.name()), ceildiv(axis.extent(), width)), outer_kind},
        lane{Symbol::index(inner(axis.name()), width)},
        coordinate(flatten(coordinates_of({tile, lane}), extents_of({tile, lane}))),
        inside(at_most(coordinate, axis.extent() - 1)) {}

  Axis tile;
  Axis lane;
  Dim coordinate;
  Condition inside;
};

/// Takes the loops of one kind out of a stage's plan, together with their relations.
void drop_loops(StagePlan& plan, AxisKind kind) {
  std::erase_if(plan.loops, [&](const Loop& loop) { return loop.kind == kind; });
  std::erase_if(plan.relations, [&](const LoopRelation& past) { return past.kind == kind; });
}

Expr identity_for(const Stage& stage) {
  return literal(identity_of(stage.combiner.value(), stage.value->dtype).value());
}

/// Rewrites the stage so that each of its reduction loops, as they now stand, is an axis.
Stage with_loops_as_axes(StagePlan plan) {
  Stage stage = plan.stage;
  stage.axes = axes_of_kind(stage.axes, AxisKind::Spatial);
  drop_loops(plan, AxisKind::Spatial);
  plan.stage.axes = axes_of_kind(plan.stage.axes, AxisKind::Reduce);
  const Domain domain = infer_domain(plan, extents_of(plan.stage.axes));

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

Stage with_own_axes(Stage stage) {
  Substitution renamed;
  for (Axis& axis : stage.axes) {
    const Symbol own = Symbol::index(axis.name(), axis.extent());
    renamed.emplace(std::exchange(axis.symbol, own), own);
  }
  substitute_in(stage, renamed);
  return stage;
}

Substitution at_index(const Stage& stage, const Dims& index) {
  Substitution values;
  for (size_t i = 0; i < index.size(); ++i) values.emplace(stage.axes[i].symbol, index[i]);
  return values;
}

void cache_read(Plan& plan, StagePlan& reader, const Name& buffer) {
  Stage& stage = reader.stage;
  const std::vector<Access> loads = loads_of(stage);
  const auto read =
      std::ranges::find(loads, buffer, [](const Access& access) { return access.buffer->name; });
  if (read == loads.end()) refuse("{} does not read {}", reader.name(), buffer);
  if (read->buffer == stage.target.buffer) refuse("the stage writes that buffer too");
  const Axes axes = make_axes("i", read->buffer->shape);
  const Stage copy =
      local_stage(copied(reader.name(), buffer), axes, load(read->buffer, coordinates_of(axes)));
  plan.add_producer(reader, copy);
  kernel::replace_reads(stage, read->buffer,
                        [&](const Dims& index) { return load(copy.target.buffer, index); });
}

/// The reduction loops move with the work, and the spatial ones stay.
void cache_write(Plan& plan, StagePlan& writer) {
  Stage& stage = writer.stage;
  if (stage.target.buffer->role == Role::Updated ||
      !axes_of_kind(stage.axes, AxisKind::Ordered).empty()) {
    refuse("the stage reads its own target");
  }
  StagePlan reducing = writer;
  drop_loops(reducing, AxisKind::Spatial);
  StagePlan& work = plan.add_producer(
      writer,
      with_own_axes(local_stage(cached(writer.name()), stage.axes, stage.value, stage.combiner)));
  drop_loops(work, AxisKind::Reduce);
  append(work.loops, reducing.loops);
  work.relations = reducing.relations;

  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
  stage = {spatial, stage.target, load(work.stage.target.buffer, coordinates_of(spatial))};
  drop_loops(writer, AxisKind::Reduce);
}

void compute_inline(Plan& plan, const StagePlan& producer) {
  const Stage stage = producer.stage;
  if (stage.target.buffer->role != Role::Local) refuse("an output must be written");
  if (stage.combiner) refuse("a reduction needs loops of its own");
  for (const StagePlan& other : plan.stages) {
    if (other.place && other.place->stage == stage.name()) {
      refuse("{} is computed in its loops", other.name());
    }
  }
  plan.stages.erase(std::ranges::find(plan.stages, stage.name(), &StagePlan::name));
  plan.replace_reads(stage.target.buffer, [&](const Dims& index) {
    return substitute(stage.value, at_index(stage, index));
  });
}

void pack(Plan& plan, StagePlan& reader, const Name& axis_name, int64_t load_number,
          int64_t width) {
  Stage& stage = reader.stage;
  const std::vector<Access> loads = loads_of(stage.value);
  if (load_number < 0 || load_number >= std::ssize(loads)) refuse("there is no such load");
  const Access& source = loads[load_number];
  if (is_conditional(stage.value) || !stage.data_indices.empty() ||
      source.buffer == stage.target.buffer) {
    refuse("the load cannot be made ahead of the stage");
  }
  expect_factor(width);
  const Axis& along = stage.axes[reader.axis_position(axis_name)];
  const SplitAxis tiles(along, width, AxisKind::Spatial);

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
  index.push_back(floordiv(along.symbol, width));
  add_axes(false);
  axes.push_back(tiles.lane);
  index.push_back(mod(along.symbol, width));

  const Expr element =
      load(source.buffer, substitute(source.index, {{along.symbol, tiles.coordinate}}));
  const Stage copy = with_own_axes(local_stage(packed(reader.name(), load_number), axes,
                                               guard(tiles.inside, element, zero(element->dtype))));
  plan.add_producer(reader, copy);
  stage.value = replace_loads(stage.value, [&](const Access& access) {
    const bool chosen = access.buffer == source.buffer && access.index == source.index;
    return chosen ? load(copy.target.buffer, index) : load(access.buffer, access.index);
  });
}

void rfactor(Plan& plan, StagePlan& reduction, const Name& loop_name, int64_t width) {
  if (reduction.loops[reduction.position(loop_name)].kind != AxisKind::Reduce ||
      !reduction.stage.is_reduction()) {
    refuse("it is no reduction loop");
  }
  for (const Loop& loop : reduction.loops) {
    if (loop.kind == AxisKind::Reduce && loop.mode != LoopMode::Serial) {
      refuse("{} is already annotated", loop.name);
    }
  }
  Stage work = with_loops_as_axes(reduction);
  const auto factored = std::ranges::find(work.axes, loop_name, &Axis::name);
  Axis lane{factored->symbol};
  if (width == 0) {
    work.axes.erase(factored);
  } else {
    expect_factor(width);
    const SplitAxis tiles(*factored, width, AxisKind::Reduce);
    work.value = guard(tiles.inside, substitute(work.value, {{lane.symbol, tiles.coordinate}}),
                       identity_for(work));
    *factored = tiles.tile;
    lane = tiles.lane;
  }
  const Axes spatial = axes_of_kind(work.axes, AxisKind::Spatial);
  const bool leads = width == 0 && reduction.position(loop_name) == 0;
  work.axes.insert(work.axes.begin() + (leads ? 0 : std::ssize(spatial)), lane);
  Name name = partial(reduction.name());
  const auto is_taken = [&](const StagePlan& other) { return other.stage.name() == name; };
  for (int level = 2; std::ranges::any_of(plan.stages, is_taken); ++level) {
    name = partial(reduction.name()) + std::to_string(level);
  }
  const Stage parts = with_own_axes(local_stage(name, work.axes, work.value, work.combiner));
  plan.add_producer(reduction, parts);

  reduction.stage.axes = joined(spatial, {{lane.symbol, AxisKind::Reduce}});
  reduction.stage.value = load(
      parts.target.buffer, coordinates_of(leads ? joined({lane}, spatial) : reduction.stage.axes));
  const auto first =
      std::ranges::find(reduction.loops, AxisKind::Reduce, &Loop::kind) - reduction.loops.begin();
  drop_loops(reduction, AxisKind::Reduce);
  reduction.loops.insert(reduction.loops.begin() + first, {lane.name(), AxisKind::Reduce});
  expect_distinct_names(reduction);
}

}  // namespace minitvm::schedule::transforms
