#include "backend/schedule/rules/cpu.h"

#include "backend/schedule/rules/online.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

bool suits_register_tiles(const ScheduleBuilder& builder, const Name& name) {
  const Stage& stage = builder.stage(name);
  return stage.is_reduction() && !stage.is_online() &&
         !non_unit_axes(stage, AxisKind::Spatial).empty() &&
         !vectorizes_reduction_axis(builder, name);
}

/// The reduction whose epilogue the root is. If there are several, a product is preferred.
std::optional<Name> reduction_under(const ScheduleBuilder& builder, const Name& root) {
  if (!has_only_spatial_axes(builder.stage(root))) return std::nullopt;
  std::optional<Name> sum;
  for (const Name& producer : builder.private_producers(root)) {
    if (suits_register_tiles(builder, producer) &&
        reads_elementwise(builder.stage(root), builder.stage(producer)) &&
        (!sum || factors_of(builder.stage(producer)))) {
      sum = producer;
    }
  }
  return sum;
}

}  // namespace

void schedule_on_cpu(ScheduleBuilder& builder, const Name& root, bool with_winograd) {
  if (const auto softmax = softmax_under(builder, root)) {
    return schedule_attention(builder, root, *softmax);
  }
  if (try_schedule_matrices(builder, root)) return;
  if (with_winograd && try_schedule_winograd(builder, root, root)) return;
  // A reduction without an epilogue gets a copy as one, so that it can accumulate in registers.
  const bool is_cached = suits_register_tiles(builder, root);
  if (is_cached) builder.apply(root, Param::cache_write());

  const std::optional<Name> sum = reduction_under(builder, root);
  if (!sum) return schedule_rows(builder, root);
  builder.scheduled.insert(*sum);
  if (try_schedule_blocks(builder, root, *sum)) return;
  if (with_winograd && !is_cached && try_schedule_winograd(builder, root, *sum)) return;
  if (!try_schedule_product(builder, root, *sum)) schedule_windows(builder, root, *sum);
}

}  // namespace minitvm::schedule
