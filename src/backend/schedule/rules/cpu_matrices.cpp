// The rule for a kernel that does several products, and the work between them, on each matrix of a
// batch. The derivative of attention is one. A task takes one matrix through all the stages, so
// what passes between them is only ever held for that matrix, and usually stays in the cache. The
// rules for products and for rows schedule each stage inside the task.

#include <algorithm>

#include "backend/schedule/rules/cpu.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// Each row of the root gathers the results for one matrix, so its products have one more axis.
bool has_products_for_each_row(const Plan& plan, const Stage& root) {
  const Dims& shape = root.target.buffer->shape;
  if (shape.size() < 2 || !has_only_spatial_axes(root)) return false;
  const auto is_in_row = [&](const StagePlan& each) {
    const Dims& own = each.stage.target.buffer->shape;
    return factors_of(each.stage) && own.size() == shape.size() + 1 &&
           part(own, 0, shape.size() - 1) == part(shape, 0, shape.size() - 1);
  };
  return root.target.buffer->role == Role::Output &&
         std::ranges::count_if(plan.stages, is_in_row) > 1;
}

}  // namespace

bool try_schedule_matrices(ScheduleBuilder& builder, const Name& root) {
  // So few matrices would leave threads idle, and each stage is then better shared out by itself.
  constexpr int64_t kLeastTasks = 4;
  const Axes axes = builder.stage(root).axes;
  if (!has_products_for_each_row(builder.plan(), builder.stage(root))) return false;
  const Axes batch = part(axes, 0, axes.size() - 1);
  if (!builder.choose_flag(root, "by matrices", typical_points(batch) >= kLeastTasks)) return false;

  builder.apply(root, axes.back().name(), Param::vectorize(builder.lanes(root)));
  builder.parallel(root, names_of(batch));
  const std::list<StagePlan>& stages = builder.plan().stages;
  for (auto next = stages.end(); next != stages.begin();) {
    // Scheduling one stage may add others, such as its packed operands.
    for (const StagePlan& each : stages) {
      if (!each.place && each.name() != root)
        builder.compute_at(each.name(), {root, batch.back().name()});
    }
    const Name name = (--next)->name();
    if (builder.scheduled.insert(name).second) schedule_on_cpu(builder, name, false);
  }
  return true;
}

}  // namespace minitvm::schedule
