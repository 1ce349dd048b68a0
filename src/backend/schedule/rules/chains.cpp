#include "backend/schedule/rules/chains.h"

#include <algorithm>
#include <ranges>

#include "backend/schedule/cost/core.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A reader's rows are all its spatial axes but the last.
bool moves_with_rows(const Stage& reader, const Stage& producer) {
  Axes rows = non_unit_axes(reader, AxisKind::Spatial);
  if (!rows.empty()) rows.pop_back();
  return std::ranges::all_of(loads_of(reader), [&](const Access& access) {
    return !contains(producer.outputs(), access.buffer) ||
           std::ranges::all_of(rows, [&](const Axis& axis) { return depends_on(access, axis); });
  });
}

/// The stage's axis along which some consumer's window slides.
std::optional<size_t> sliding_axis(const ScheduleBuilder& builder, const Name& name) {
  for (const Name& consumer : builder.plan().consumers(name)) {
    const auto axis = window_axis(builder.stage(consumer), builder.stage(name).target.buffer);
    if (axis) return axis;
  }
  return std::nullopt;
}

/// Whether all the stages after the first are read only among these.
bool serves_only_first(const ScheduleBuilder& builder, const Names& stages) {
  return std::ranges::all_of(part(stages, 1), [&](const Name& name) {
    return std::ranges::all_of(builder.plan().consumers(name),
                               [&](const Name& reader) { return contains(stages, reader); });
  });
}

}  // namespace

Names chain_before(const ScheduleBuilder& builder, const Names& consumers) {
  Names members = consumers;
  for (const StagePlan& plan : std::views::reverse(builder.plan().stages)) {
    const Buffer& result = plan.stage.target.buffer;
    if (result->role != Role::Local || plan.place || contains(members, plan.name()) ||
        builder.scheduled.contains(plan.name()) || builder.plan().is_constant(result)) {
      continue;
    }
    const Names readers = builder.plan().consumers(plan.name());
    const auto takes_it_along = [&](const Name& reader) {
      return contains(members, reader) && moves_with_rows(builder.stage(reader), plan.stage);
    };
    if (!readers.empty() && std::ranges::all_of(readers, takes_it_along)) {
      members.push_back(plan.name());
    }
  }
  return part(members, consumers.size());
}

bool choose_chaining(ScheduleBuilder& builder, const Name& sum, const Buffer& operand,
                     const Names& chain) {
  const auto reduces = [&](const Name& name) { return builder.stage(name).is_reduction(); };
  if (builder.is_nested(sum) || !contains(chain, operand->name) ||
      std::ranges::none_of(chain, reduces)) {
    return false;
  }
  // Run apart, the stages would each read all their weights once, and the operand would pass
  // through a farther cache. Chained, each task reads the weights instead.
  double weights = 0;
  for (const Name& name : joined({sum}, chain)) {
    for (const auto& [buffer, index] : loads_of(builder.stage(name))) {
      if (buffer->role == Role::Constant) weights += static_cast<double>(typical(bytes_of(buffer)));
    }
  }
  const bool has_weights = std::ranges::any_of(loads_of(builder.stage(sum)), [&](const Access& at) {
    return builder.plan().is_constant(at.buffer);
  });
  return builder.choose_flag(sum, "chain",
                             !has_weights || Core(builder.machine).keeps_close(weights));
}

bool has_window(const ScheduleBuilder& builder, const Names& chain) {
  return std::ranges::any_of(chain, [&](const Name& name) {
    const Stage& stage = builder.stage(name);
    return std::ranges::any_of(loads_of(stage), [&](const Access& access) {
      return window_axis(stage, access.buffer).has_value();
    });
  });
}

void place_chain(ScheduleBuilder& builder, const Names& chain, LoopRef place,
                 std::optional<LoopRef> strip) {
  for (size_t i = 0; i < chain.size(); ++i) {
    const Name& name = chain[i];
    builder.compute_at(name, place);
    const auto axis = strip ? sliding_axis(builder, name) : std::nullopt;
    if (!axis) continue;
    builder.apply(name, Param::store_at(std::exchange(strip, std::nullopt)->path()));
    // A plain copy, such as the padding, keeps its loop over the lines.
    const Stage& stage = builder.stage(name);
    if (!stage.combiner && !builder.is_epilogue(name) && *axis + 1 < stage.axes.size() &&
        serves_only_first(builder, part(chain, i))) {
      place = {name, stage.axes[*axis].name()};
    }
  }
}

int64_t choose_strip(ScheduleBuilder& builder, const Name& sum, const Dim& height, int64_t others) {
  constexpr int64_t kTasks = 8;
  constexpr int64_t kLeastRows = 14;
  const int64_t rows = typical(height);
  // Strips compute their overlap twice, which gains nothing where there is only one thread.
  const int64_t tasks = builder.machine.architecture() == Architecture::Wasm32 ? 1 : kTasks;
  const int64_t usual = std::max(ceil_div(rows, ceil_div(tasks, others)), kLeastRows);
  return balanced_factor(rows,
                         builder.choose_number(sum, "strip rows", usual, candidate_sizes(rows)));
}

}  // namespace minitvm::schedule
