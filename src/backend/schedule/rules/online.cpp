#include "backend/schedule/rules/online.h"

#include "backend/schedule/rules/gpu.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// How many keys a block has on a CPU, or 0 for one block of all.
int64_t choose_cpu_keys(ScheduleBuilder& builder, const Name& softmax) {
  // A block is whole panels of the product that makes the scores.
  constexpr int64_t kUnit = 64;
  const Stage& stage = builder.stage(softmax);
  const Dim& keys = stage.axes.back().extent();
  // Merging a block costs about as much as ten of its keys. But under a mask, half of a block's
  // work on the diagonal is wasted.
  const int64_t most = stage.domain == Condition() ? 512 : 256;
  const int64_t longest = keys.range().high;
  if (longest <= kUnit || !builder.choose_flag(softmax, "blocks", longest > most)) return 0;
  const int64_t length =
      builder.choose_number(softmax, "block", most, {64, 128, 256, 384, 512, 1024});
  return keys.as_constant() ? round_up(balanced_factor(longest, length), kUnit) : length;
}

int64_t choose_keys(ScheduleBuilder& builder, const Name& softmax) {
  if (!builder.machine.device) return choose_cpu_keys(builder, softmax);
  // A few queries cannot fill a block's threads, and do better with their keys shared out.
  const Stage& stage = builder.stage(softmax);
  const bool has_queries = spatial_axes(stage).rbegin()[1].extent().range().high >= kLeastSide;
  return builder.choose_flag(softmax, "blocks", has_queries) ? attention_side(stage) : 0;
}

/// A block is cut from the outermost reduction axis, and is small enough that the second pass over
/// it finds it in the cache.
void choose_moments_blocks(ScheduleBuilder& builder, const Name& moments) {
  constexpr int64_t kElements = 8192;
  // With fewer terms than this, merging a block would cost more than reducing it.
  constexpr int64_t kLeastTerms = 64;
  fuse_contiguous(builder, moments, 0, AxisKind::Reduce);
  const Stage& stage = builder.stage(moments);
  const Axes reduced = non_unit_axes(stage, AxisKind::Reduce);
  if (reduced.empty()) return builder.apply(moments, stage.axes.back().name(), Param::blockwise(0));
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  const int64_t lanes = !spatial.empty() && loads_vectorize_along(stage, spatial.back())
                            ? typical(spatial.back().extent())
                            : 1;
  const int64_t usual =
      ceil_div(std::max(kElements / lanes, kLeastTerms), typical_points(part(reduced, 1)));
  const int64_t length =
      builder.choose_number(moments, "block", usual, {ceil_div(usual, 4), usual * 4});
  builder.apply(moments, reduced[0].name(), Param::blockwise(length));
}

}  // namespace

void choose_blocks(ScheduleBuilder& builder) {
  for (const Name& name : map_each(builder.plan().stages, std::mem_fn(&StagePlan::name))) {
    const Stage& stage = builder.stage(name);
    if (stage.combiner == kOnlineMoments) {
      choose_moments_blocks(builder, name);
    } else if (stage.combiner && stage.combiner->is_softmax()) {
      const Name keys = stage.axes.back().name();
      builder.apply(name, keys, Param::blockwise(choose_keys(builder, name)));
    }
  }
}

std::optional<Name> softmax_under(const ScheduleBuilder& builder, const Name& root) {
  for (const Name& producer : builder.private_producers(root)) {
    const Stage& stage = builder.stage(producer);
    if (stage.combiner && stage.combiner->is_softmax() &&
        has_only_spatial_axes(builder.stage(root)) &&
        reads_elementwise(builder.stage(root), stage)) {
      return producer;
    }
  }
  return std::nullopt;
}

}  // namespace minitvm::schedule
