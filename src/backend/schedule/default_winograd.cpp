// Each transform works on one tile and one vector of channels at a time, unrolled, so that its
// first half stays in registers or on the stack. A task either does one of the three phases, or all
// of them for a few tiles, whose values then stay in its cache while the filter streams past.

#include <cmath>

#include "backend/schedule/default_rules.h"
#include "backend/schedule/winograd.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// With fewer, the transforms cost more than they save.
constexpr int64_t kLeastChannels = 8;

/// Cycles for each pair of an input and an output channel, on a core that keeps its two
/// multiply-add units three quarters busy and gets one weight a cycle from main memory.
double cycles_with(int64_t tile, const Dims& extents, int64_t lanes) {
  // An unknown batch may well be 1, where the larger filter hurts most.
  const int64_t batch = extents[0].as_constant().value_or(1);
  const int64_t side = std::max<int64_t>(tile, 1);
  const auto tiles = static_cast<double>(batch * ceil_div(estimate(extents[1]), side) *
                                         ceil_div(estimate(extents[2]), side));
  const auto weights = static_cast<double>((side + 2) * (side + 2));
  const double vectors = tiles * weights / static_cast<double>(lanes);
  const double computing = vectors / 1.5;
  const double per_channel = (1.0 / static_cast<double>(estimate(extents[3]))) +
                             (1.0 / static_cast<double>(estimate(extents.back())));
  return std::max(computing, weights) + (0.3 * std::min(computing, weights)) +
         (tile == 0 ? 0 : 8 * vectors * per_channel);
}

/// Only a clear gain is worth more rounding, and only a constant filter is transformed for free.
int64_t usual_tile(const Draft& draft, const Name& sum) {
  constexpr int64_t kManyChannels = 32;
  const Stage& stage = draft.stage(sum);
  const Dims extents = extents_of(stage.axes);
  const auto is_constant = [&](const Access& access) { return draft.is_constant(access.buffer); };
  if (std::min(estimate(extents[3]), estimate(extents.back())) < kManyChannels ||
      std::ranges::count_if(loads_of(stage), is_constant) != 1) {
    return 0;
  }
  return std::ranges::min(Ints{0, 2, 4}, {}, [&](int64_t tile) {
    return cycles_with(tile, extents, draft.lanes(sum)) * (tile == 0 ? 0.75 : 1);
  });
}

/// Computes a half-transformed tile, for one vector of channels.
void schedule_half(Draft& draft, const ComputeAt& place, const Name& channels) {
  draft.annotate(place.stage, {"p", "q"}, LoopMode::Unrolled);
  draft.annotate(place.stage, {channels}, LoopMode::Vector);
  draft.plan.apply(place);
}

/// Such a padded image costs only a test where it is read. Any other would be gathered lane by
/// lane, several times over, and is better copied first.
bool is_dense_along_channels(const Stage& padded) {
  return !padded.combiner && std::ranges::all_of(loads_of(padded), [&](const Access& access) {
    const auto stride = stride_of(access.position(), padded.axes.back().symbol);
    return stride == Dim(0) || stride == Dim(1);
  });
}

void schedule_image(Draft& draft, const WinogradNames& names) {
  const Buffer image = loads_of(draft.stage(names.columns)).at(0).buffer;
  if (image->role == Role::Local && is_dense_along_channels(draft.stage(image->name))) {
    draft.plan.apply(ComputeInline{image->name});
  }
  const Name& stage = names.tiles;
  draft.plan.apply(Split{stage, "c", draft.lanes(stage)});
  draft.plan.apply(Reorder{stage, {outer("c"), "p", "q", inner("c")}});
  draft.annotate(stage, {"t"}, LoopMode::Parallel);
  draft.annotate(stage, {"p", "q"}, LoopMode::Unrolled);
  draft.annotate(stage, {inner("c")}, LoopMode::Vector);
  schedule_half(draft, {names.columns, stage, outer("c")}, "c");
}

/// Gives the loop over tasks.
Name schedule_result(Draft& draft, const Name& root, const WinogradNames& names, int64_t tile,
                     int64_t tiles_per_task) {
  const Names axes = names_of(draft.stage(root).axes);
  const auto [t, y, x, k] = std::tuple(axes[0], axes[1], axes[2], axes[3]);
  draft.plan.apply(Split{root, y, tile});
  draft.plan.apply(Split{root, x, tile});
  draft.plan.apply(Split{root, k, draft.lanes(names.rows)});
  draft.plan.apply(Reorder{root, {outer(y), outer(x), outer(k), inner(y), inner(x), inner(k)}});
  draft.plan.apply(Fuse{root, t, outer(y)});
  draft.plan.apply(Fuse{root, t, outer(x)});
  draft.plan.apply(Split{root, t, tiles_per_task});
  draft.annotate(root, {outer(t)}, LoopMode::Parallel);
  draft.annotate(root, {inner(y), inner(x)}, LoopMode::Unrolled);
  draft.annotate(root, {inner(k)}, LoopMode::Vector);
  schedule_half(draft, {names.rows, root, outer(k)}, "k");
  return outer(t);
}

}  // namespace

bool try_schedule_winograd(Draft& draft, const Name& root, const Name& sum) {
  const Stage& stage = draft.stage(sum);
  if (!draft.with_winograd || draft.plan[root].place || !suits_winograd(stage) ||
      estimate(stage.axes.back().extent()) < kLeastChannels) {
    return false;
  }
  const int64_t tile = draft.decide(
      sum,
      {"algorithm", autoschedule::Choice::Kind::Enumeration, {0, 2, 4}, usual_tile(draft, sum)});
  if (tile == 0) return false;

  const WinogradNames names{sum};
  // The other rules schedule only two of the new stages, the filter and the products.
  const auto known = map_each(draft.plan.stages(), [](auto& plan) { return plan.stage.name(); });
  draft.plan.apply(Winograd{sum, tile});
  for (const StagePlan& plan : draft.plan.stages()) {
    const Name& name = plan.stage.name();
    if (!contains(known, name) && name != names.filter && name != names.products) {
      draft.scheduled.insert(name);
    }
  }
  const bool is_one_pass = draft.flag(names.products, "one pass", false);
  const int64_t tiles =
      is_one_pass ? draft.number(names.products, "tiles", 12, {6, 8, 18, 24, 30, 36, 48}) : 1;
  if (root != sum) draft.plan.apply(ComputeInline{sum});
  const Name task = schedule_result(draft, root, names, tile, tiles);
  if (is_one_pass) {
    draft.plan.apply(ComputeAt{names.products, root, task});
    draft.plan.apply(ComputeAt{names.tiles, root, task});
    draft.rows_at_a_time[names.products] = tiles;
  }
  schedule_image(draft, names);
  return true;
}

}  // namespace minitvm::schedule
