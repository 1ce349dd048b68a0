// Each transform works on one tile and one vector of channels at a time, unrolled, so that its
// first half stays in registers or on the stack. A task either does one of the three phases, or all
// of them for a few tiles, whose values then stay in its cache while the filter streams past.

#include "schedule/default_rules.h"
#include "schedule/winograd.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// With fewer, the transforms cost more than they save.
constexpr int64_t kLeastChannels = 8;

/// Computes a half-transformed tile, for one vector of channels.
void schedule_half(Draft& draft, const ComputeAt& place, const Name& channels) {
  draft.annotate(place.stage, {"p", "q"}, LoopMode::Unrolled);
  draft.annotate(place.stage, {channels}, LoopMode::Vector);
  draft.plan.apply(place);
  draft.scheduled.insert(place.stage);
}

void schedule_image(Draft& draft, const WinogradNames& names) {
  for (const Name& padded : draft.private_producers(names.columns)) {
    if (!draft.stage(padded).combiner) draft.plan.apply(ComputeInline{padded});
  }
  const Name& stage = names.tiles;
  draft.plan.apply(Split{stage, "c", draft.lanes(stage)});
  draft.plan.apply(Reorder{stage, {outer("c"), "p", "q", inner("c")}});
  if (!draft.plan[stage].place) draft.annotate(stage, {"t"}, LoopMode::Parallel);
  draft.annotate(stage, {"p", "q"}, LoopMode::Unrolled);
  draft.annotate(stage, {inner("c")}, LoopMode::Vector);
  draft.scheduled.insert(stage);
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
  if (!suits_winograd(stage) || estimate(stage.axes.back().extent()) < kLeastChannels) return false;
  const int64_t tile =
      draft.decide(sum, {kAlgorithm, autoschedule::Choice::Kind::Enumeration, {0, 2, 4}, 0});
  if (tile == 0) return false;

  const WinogradNames names{sum};
  draft.plan.apply(Winograd{sum, tile});
  const bool is_one_pass = draft.flag(names.products, "one pass", false);
  const int64_t tiles =
      is_one_pass ? draft.number(names.products, "tiles", 12, {6, 8, 18, 24, 30, 36, 48}) : 1;
  if (root != sum) draft.plan.apply(ComputeInline{sum});
  const Name task = schedule_result(draft, root, names, tile, tiles);
  if (is_one_pass) {
    draft.plan.apply(ComputeAt{names.products, root, task});
    draft.plan.apply(ComputeAt{names.tiles, root, task});
  }
  schedule_image(draft, names);
  return true;
}

}  // namespace minitvm::schedule
