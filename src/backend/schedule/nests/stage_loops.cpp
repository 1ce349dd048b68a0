// Makes the loops of one stage. The difficulty is the tails. Splitting 10 iterations by 4 makes
// room for 12, and a stage that is computed a tile at a time may overhang its end. Such spare
// points are kept out in the cheapest way that works:
//
//   - A serial loop stops short, as in `for ii < min(4, 10 - 4 * io)`.
//   - A register tile of accumulators computes them anyway, from clamped or zeroed loads, and
//     nothing reads the results. The hot loop then has no test at all.
//   - Anything else gets a test, which in a vector loop becomes a mask.

#include "backend/schedule/nests/stage_loops.h"

#include <algorithm>

#include "backend/ir/overflow.h"
#include "backend/schedule/domain.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using Conditions = std::vector<Condition>;

constexpr int64_t kMaxCopies = 512;

void check_modes(const StagePlan& plan, const Leaves& leaves) {
  int64_t copies = 1;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const LoopMode mode = leaves[i].loop.mode;
    const Name& name = leaves[i].variable.name();
    if (mode == LoopMode::Serial || is_thread(mode)) continue;
    if (mode == LoopMode::Parallel) {
      if (plan.place || (i > 0 && leaves[i - 1].loop.mode != LoopMode::Parallel)) {
        refuse("{} is parallel, but a loop around it is not", name);
      }
      continue;
    }
    const auto extent = leaves[i].variable.extent().as_constant();
    if (!extent) refuse("the extent of {} is not constant; split it first", name);
    if (mode == LoopMode::Vector && i + 1 != leaves.size()) refuse("{} is not innermost", name);
    if (mode == LoopMode::Vector && *extent > kMaxLanes) refuse("{} has too many lanes", name);
    if (mode == LoopMode::Unrolled && (copies *= std::min(*extent, kMaxCopies + 1)) > kMaxCopies) {
      refuse("unrolling {} makes more than {} copies", name, kMaxCopies);
    }
  }
}

bool mentions_any(const Dim& dim, const Leaves& leaves) {
  return std::ranges::any_of(leaves,
                             [&](const Leaf& leaf) { return mentions(dim, leaf.variable); });
}

/// Makes `value` safe to evaluate where `coordinate` has run past the end of `axis` within a tile
/// whose first point is inside. Gives the coordinate to use.
Dim keep_loads_in_bounds(Expr& value, const Axis& axis, const Dim& coordinate, const Leaves& tile) {
  if (has_overflow_check(value)) {  // what a spare point computes must not be reported
    value = guard(at_most(coordinate, axis.extent() - 1), value, zero(value->dtype));
    return coordinate;
  }
  const auto is_safe = [&](const Access& access) {
    for (size_t i = 0; i < access.index.size(); ++i) {
      if (!mentions(access.index[i], axis.symbol)) continue;
      const Dim index = substitute(access.index[i], {{axis.symbol, coordinate}});
      if (mentions_any(index, tile) && !always(in_range(index, access.buffer->shape[i])))
        return false;
    }
    return true;
  };
  if (tile.back().loop.mode != LoopMode::Vector || !mentions(coordinate, tile.back().variable)) {
    return std::ranges::all_of(loads_of(value), is_safe) ? coordinate
                                                         : min(coordinate, axis.extent() - 1);
  }
  value = replace_loads(value, [&](const Access& access) {
    const Expr element = load(access.buffer, access.index);
    return is_safe(access)
               ? element
               : guard(at_most(coordinate, axis.extent() - 1), element, zero(element->dtype));
  });
  return coordinate;
}

class NestBuilder {
 public:
  NestBuilder(Conditions guards, Conditions facts)
      : guards_(std::move(guards)), facts_(std::move(facts)) {}

  /// Wraps what `body` makes in the loops, each with the guards that become testable inside it.
  Block wrap(const Leaves& leaves, const Leaves& further_in,
             const std::function<Block(NestBuilder&)>& body) {
    const Leaves all = joined(leaves, further_in);
    Condition here;
    std::erase_if(guards_, [&](const Condition& guard) {
      if (mentions_any(guard.slack, all)) return false;
      if (!is_implied(guard)) here = here & guard;
      return true;
    });
    Block block = leaves.empty() ? body(*this) : loop(leaves, further_in, body);
    return always(here) ? block : Block{{When{here}, std::move(block)}};
  }

  /// Gives a builder for other loops at this point, which do not include the `skipped` ones.
  NestBuilder without(const Leaves& skipped) const {
    NestBuilder other(guards_, facts_);
    std::erase_if(other.guards_,
                  [&](const Condition& c) { return mentions_any(c.slack, skipped); });
    return other;
  }

  /// Keeps the loops that are made from now on within a stage's domain.
  void restrict_to(const Condition& domain) {
    append(guards_, open_parts(domain));
    append(domain_, open_parts(domain));
  }

  std::map<Name, LoopRecord> records;

 private:
  Block loop(const Leaves& leaves, const Leaves& further_in,
             const std::function<Block(NestBuilder&)>& body) {
    const Leaf& leaf = leaves[0];
    LoopRecord record{leaf.variable};
    Dim extent = leaf.variable.extent();
    SymbolSet inside;
    for (const Leaf& other : joined(part(leaves, 1), further_in)) inside.insert(other.variable);
    for (const Condition& guard : leaf.loop.mode == LoopMode::Serial ? guards_ : Conditions{}) {
      const auto best = upper_bound(guard.slack, inside);
      const auto stride = best ? stride_of(*best, leaf.variable) : std::nullopt;
      if (!stride || stride->as_constant().value_or(0) >= 0) continue;
      extent = min(extent, floordiv(*best - *stride * leaf.variable, -*stride) + 1);
      record.facts.push_back({*best});
    }
    append(facts_, record.facts);
    // A loop can only stop short. Iterations that lie before the domain are skipped by a test.
    Condition is_needed;
    for (const Condition& part : leaf.loop.mode == LoopMode::Serial ? domain_ : Conditions{}) {
      const auto best = upper_bound(part.slack, inside);
      if (best && mentions(*best, leaf.variable) && !is_implied({*best})) {
        is_needed = is_needed & Condition{*best};
        facts_.push_back({*best});
      }
    }
    record.skips_iterations = !always(is_needed);
    const auto holds_inside = [&](const Condition& guard) {
      const auto worst = lower_bound(guard.slack, inside);
      return worst && is_implied({*worst});
    };
    std::erase_if(guards_, holds_inside);
    std::erase_if(domain_, holds_inside);
    records.emplace(leaf.loop.name, record);
    Block inner = wrap(part(leaves, 1), further_in, body);
    if (record.skips_iterations) inner = {{When{is_needed}, std::move(inner)}};
    return {{For{leaf.variable, extent, leaf.loop.mode}, std::move(inner)}};
  }

  bool is_implied(const Condition& guard) const { return schedule::is_implied(guard, facts_); }

  Conditions guards_;
  Conditions facts_;
  Conditions domain_;
};

/// Rewrites the stage in terms of its loop variables, and adds the guards that keep it within its
/// axes.
Stage in_loop_variables(const StagePlan& plan, const Region& region, Domain& domain) {
  Stage stage = plan.stage;
  const Leaves tile = filtered(domain.leaves, is_tile);
  const bool may_overrun =
      plan.place && stage.is_reduction() && !stage.is_online() && !is_conditional(stage.value);
  Substitution first_point;
  for (const Leaf& leaf : tile) first_point.emplace(leaf.variable, 0);

  Substitution coordinates;
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    const Axis& axis = stage.axes[i];
    Dim coordinate = domain.offsets[i];
    if (i < region.size() && (region[i].start != 0 || region[i].extent != axis.extent())) {
      coordinate += region[i].start;
      append(domain.guards, open_parts(at_most(0, coordinate)));
      Condition inside = at_most(coordinate, axis.extent() - 1);
      const auto rises = [&](const Leaf& leaf) {
        return is_nonnegative(stride_of(coordinate, leaf.variable).value_or(-1));
      };
      if (may_overrun && !always(inside) && mentions_any(coordinate, tile) &&
          std::ranges::all_of(tile, rises)) {
        inside = substitute(inside, first_point);
        coordinate = keep_loads_in_bounds(stage.value, axis, coordinate, tile);
      }
      append(domain.guards, open_parts(inside));
    }
    coordinates.emplace(axis.symbol, coordinate);
  }
  substitute_in(stage, coordinates);
  return stage;
}

Stmt start_accumulators(const Stage& stage) {
  const Exprs identities = stage.combiner.value().identities(stage.value->dtype);
  if (!stage.is_online()) return {Store{stage.target, identities[0]}};
  StoreAll all{stage.results()};
  for (size_t i = 0; i < identities.size(); ++i) all.results[i].value = identities[i];
  return {all};
}

/// The statement that computes one point of a stage.
Stmt compute_point(const Stage& stage) {
  if (stage.others.empty()) {
    return {Store{stage.target, stage.value, stage.combiner ? stage.combiner->op() : std::nullopt}};
  }
  StoreAll all{stage.results()};
  if (!stage.is_online()) return {all};
  const Exprs old = map_each(
      all.results, [](const Result& each) { return load(each.target.buffer, each.target.index); });
  const Exprs updated = stage.combiner->online()->combine(old, stage.values());
  for (size_t i = 0; i < updated.size(); ++i) all.results[i].value = updated[i];
  return {all};
}

}  // namespace

StageLoops make_loops(const StagePlan& plan, const Region& region, const Buffers& storage,
                      const Conditions& facts, bool is_on_device) {
  Dims extents = extents_of(plan.stage.axes);
  for (size_t i = 0; i < region.size(); ++i) extents[i] = region[i].extent;
  Domain domain = infer_domain(plan, extents);
  check_modes(plan, domain.leaves);
  Stage stage = in_loop_variables(plan, region, domain);
  if (storage[0]->role == Role::Local) {
    const Dims index = map_each(sequence(0, region.size()),
                                [&](int64_t i) { return region[i].place_of(domain.offsets[i]); });
    stage.target = {storage[0], index};
    for (size_t i = 1; i < storage.size(); ++i) stage.others[i - 1].target = {storage[i], index};
  }

  const size_t first_reduced =
      std::ranges::find_if_not(domain.leaves, is_spatial) - domain.leaves.begin();
  const Leaves reducing = part(domain.leaves, first_reduced);
  // A reduction tests its data indices once, outside the loops in which they do not change.
  const auto changes = [&](const DataIndex& index) {
    return std::ranges::any_of(dims_of(index.position),
                               [&](const Dim& dim) { return mentions_any(dim, reducing); });
  };
  const bool tests_once = stage.is_reduction() && std::ranges::none_of(stage.data_indices, changes);
  const auto indexed = [&](Block block, bool is_here) {
    for (const DataIndex& index : stage.data_indices) {
      if (is_here) block = {{index, std::move(block)}};
    }
    return block;
  };

  StageLoops made;
  NestBuilder builder(domain.guards, facts);
  // A reduction's accumulators are started even where its domain leaves them no term.
  if (!stage.is_reduction()) builder.restrict_to(stage.domain);
  made.block = builder.wrap(part(domain.leaves, 0, first_reduced), reducing, [&](NestBuilder& at) {
    const auto over_points = [&](const Leaves& loops, const Block& body) {
      return at.without(filtered(reducing, std::not_fn(is_spatial)))
          .wrap(filtered(loops, is_spatial), {}, [&](NestBuilder&) { return body; });
    };
    const Block first =
        stage.is_reduction() ? over_points(reducing, {start_accumulators(stage)}) : Block();
    made.compensation =
        compensation_for(plan.stage, reducing, stage.target, is_on_device, over_points);
    if (stage.is_reduction()) at.restrict_to(stage.domain);
    const Block update = at.wrap(
        reducing, {}, [&](NestBuilder&) { return indexed({compute_point(stage)}, !tests_once); });
    return indexed(joined(first, update), tests_once);
  });
  made.loops = std::move(builder.records);
  return made;
}

}  // namespace minitvm::schedule
