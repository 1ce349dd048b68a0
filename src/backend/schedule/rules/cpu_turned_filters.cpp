// A filter's gradient is made as [window, channels, filters], and most models keep the filter
// itself as [filters, channels, window]. Whatever reads one in the order of the other, such as an
// optimizer, would miss the cache at every element. So a task first copies its block of the source,
// whose loads can all be under way at once, and then writes in the order of memory.

#include <algorithm>

#include "backend/schedule/cost/core.h"
#include "backend/schedule/rules/cpu.h"

namespace minitvm::schedule {

using namespace kernel;

bool try_schedule_turned_filter(ScheduleBuilder& builder, const Name& root) {
  constexpr int64_t kBlockSide = 64;
  const Stage& stage = builder.stage(root);
  const Axes axes = stage.axes;
  if (builder.is_nested(root) || axes.size() < 3 || !has_only_spatial_axes(stage) ||
      is_conditional(stage.value)) {
    return false;
  }
  const int64_t window = product(extents_of(part(axes, 2))).as_constant().value_or(0);
  const std::vector<Access> loads = loads_of(stage);
  const auto turned = std::ranges::find_if(loads, [&](const Access& access) {
    const Dims reversed = coordinates_of(joined(part(axes, 2), {axes[1], axes[0]}));
    return access.buffer->role == Role::Input && access.index == reversed &&
           Core(builder.machine)
                   .level_holding(static_cast<double>(typical(bytes_of(access.buffer)))) >
               Level::L1;
  });
  if (window < 2 || window > builder.lanes(root) || turned == loads.end()) return false;

  const Name source = turned->buffer->name;
  const Name& filter = axes[0].name();
  const Name& channel = axes[1].name();
  builder.apply(root, Param::cache_read(source));
  const Name taps = builder.fuse(root, names_of(part(axes, 2)));
  builder.split(root, filter, kBlockSide);
  builder.split(root, channel, kBlockSide);
  builder.reorder(root, {outer(channel), inner(filter), inner(channel), taps});
  builder.parallel(root, {outer(filter), outer(channel)});
  builder.vectorize(root, taps);
  schedule_inside(builder, copied(root, source), {root, outer(channel)}, axes.size() - 1);
  return true;
}

}  // namespace minitvm::schedule
