// The transforms that add or remove stages.

#include <algorithm>

#include "backend/schedule/domain.h"
#include "backend/schedule/transforms/transforms.h"
#include "support/symbolic/bounds.h"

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
  return stage.combiner.value().identities(stage.value->dtype)[0];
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

/// The partial results of an online reduction are the terms that `blockwise` has made of its
/// blocks. They get the axes of that transform's stages, in which the block comes before the
/// columns.
void store_blocks(Plan& plan, StagePlan& online, int64_t width) {
  if (!online.is_blockwise || width != 0 || !online.relations.empty()) {
    refuse("an online reduction is split by blockwise first, and then only into its blocks");
  }
  Stage& stage = online.stage;
  Axes axes = spatial_axes(stage);
  const Axis& block = stage.axes.back();
  const Symbol own = Symbol::index(outer(block.name()), block.extent());
  axes.insert(axes.end() - (axes.empty() ? 0 : 1), {own});
  Stage parts = local_stage(partial(stage.name()), axes, stage.values());
  parts.domain = stage.domain;
  substitute_in(parts, {{block.symbol, own}});
  const Dims index = substitute(coordinates_of(axes), {{own, block.symbol}});
  const Buffers stored = plan.add_producer(online, with_own_axes(parts)).stage.outputs();
  stage.value = load(stored[0], index);
  for (size_t i = 1; i < stored.size(); ++i) stage.others[i - 1].value = load(stored[i], index);
}

}  // namespace

std::optional<Dim> sharing_factor(const Dims& index, const Axis& axis) {
  for (const Dim& dim : index) {
    for (const Term& term : dim.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (atom->kind != Atom::Kind::FloorDiv || atom->operands[0] != Dim(axis.symbol)) continue;
        const Dim first_of_group = dim_of(atom) * atom->operands[1];
        if (substitute(index, {{axis.symbol, first_of_group}}) == index) return atom->operands[1];
      }
    }
  }
  return std::nullopt;
}

Condition part_within(const Condition& domain, const Axes& axes) {
  const auto is_known = [&](const Symbol& symbol) {
    return !symbol.is_index() || std::ranges::count(axes, symbol, &Axis::symbol) != 0;
  };
  Condition kept;
  for (const Condition& part : open_parts(domain)) {
    if (std::ranges::all_of(symbols_of(part.slack), is_known)) kept = kept & part;
  }
  return kept;
}

Stage as_local(const Name& name, const Stage& stage) {
  Stage local = local_stage(name, stage.axes, stage.values(), stage.combiner);
  local.data_indices = stage.data_indices;
  local.domain = stage.domain;
  return local;
}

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
  StagePlan& work =
      plan.add_producer(writer, with_own_axes(as_local(cached(writer.name()), stage)));
  work.is_partial = writer.is_partial;
  work.is_blockwise = writer.is_blockwise;
  drop_loops(work, AxisKind::Reduce);
  append(work.loops, reducing.loops);
  work.relations = reducing.relations;

  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
  const Exprs copies = map_each(work.stage.outputs(), [&](const Buffer& cache) {
    return load(cache, coordinates_of(spatial));
  });
  stage = {.axes = spatial, .target = stage.target, .value = copies[0], .others = stage.others};
  for (size_t i = 1; i < copies.size(); ++i) stage.others[i - 1].value = copies[i];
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
  for (const Result& result : stage.results()) {
    plan.replace_reads(result.target.buffer, [&](const Dims& index) {
      return substitute(result.value, at_index(stage, index));
    });
  }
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
  Substitution in_source{{along.symbol, tiles.coordinate}};
  const auto add_axes = [&](bool spatial) {
    for (const Axis& axis : stage.axes) {
      const auto uses_axis = [&](const Dim& dim) { return mentions(dim, axis.symbol); };
      if ((axis.kind == AxisKind::Spatial) != spatial || axis.symbol == along.symbol ||
          std::ranges::none_of(source.index, uses_axis)) {
        continue;
      }
      // Points that share their elements share the copy too.
      const std::optional<Dim> sharing = sharing_factor(source.index, axis);
      const Dim group = sharing.value_or(1);
      axes.push_back(
          {sharing ? Symbol::index(axis.name(), ceildiv(axis.extent(), group)) : axis.symbol});
      index.push_back(floordiv(axis.symbol, group));
      in_source.emplace(axis.symbol, group * axes.back().symbol);
    }
  };
  add_axes(true);
  axes.push_back(tiles.tile);
  index.push_back(floordiv(along.symbol, width));
  add_axes(false);
  axes.push_back(tiles.lane);
  index.push_back(mod(along.symbol, width));

  const Expr element = load(source.buffer, substitute(source.index, in_source));
  Stage copy = local_stage(packed(reader.name(), load_number), axes,
                           guard(tiles.inside, element, zero(element->dtype)));
  copy.domain = part_within(stage.domain, axes);
  plan.add_producer(reader, with_own_axes(copy));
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
  if (reduction.stage.is_online()) return store_blocks(plan, reduction, width);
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
    substitute_in(work, {{lane.symbol, tiles.coordinate}});
    work.value = guard(tiles.inside & work.domain, work.value, identity_for(work));
    // The lanes stay together, and are skipped only if all of them are outside the domain.
    work.domain = {upper_bound(work.domain.slack, {tiles.lane.symbol}).value_or(0)};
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
  const Stage parts = with_own_axes(as_local(name, work));
  plan.add_producer(reduction, parts).is_partial = true;

  reduction.stage.domain = {};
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
