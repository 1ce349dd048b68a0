#include <cmath>

#include "backend/ir/print.h"
#include "backend/lower/kernel_program.h"
#include "backend/schedule/apply.h"
#include "backend/schedule/defaults.h"
#include "compile/library/executable.h"
#include "compile/pipeline/pipeline.h"
#include "jobs/tune/task.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm::autoschedule {
namespace {

std::vector<kernel::Nest> nests_of(const Kernel& kernel, const ScheduleConfig& config,
                                   const Target& target) {
  auto applied = schedule::apply(state_of(kernel).kernel, config, machine_of(target));
  if (const auto* refusal = std::get_if<schedule::Refusal>(&applied)) {
    fail("cannot schedule {}: {}", kernel.name(), refusal->reason);
  }
  return std::get<0>(std::move(applied));
}

double fraction(double part, double whole) { return whole > part ? part / whole : 1; }

}  // namespace

ScheduleApplier::ScheduleApplier(Target target, int threads)
    : target_(std::move(target)), threads_(threads) {
  expect_thread_count(threads);
}

Executable ScheduleApplier::apply_schedule(const Kernel& kernel,
                                           const ScheduleConfig& config) const {
  const auto& state = state_of(kernel);
  return build_uncached(
      lower::lower_kernel(state.kernel, nests_of(kernel, config, target_), state.constants),
      machine_of(target_), threads_);
}

Validation ScheduleApplier::validate_schedule(const Kernel& kernel,
                                              const ScheduleConfig& config) const {
  const auto applied = schedule::apply(state_of(kernel).kernel, config, machine_of(target_));
  const auto* refusal = std::get_if<schedule::Refusal>(&applied);
  return {refusal != nullptr ? refusal->reason : ""};
}

std::string ScheduleApplier::loop_nests(const Kernel& kernel, const ScheduleConfig& config) const {
  const auto print = [](const kernel::Nest& nest) { return kernel::print(nest); };
  return join(map_each(nests_of(kernel, config, target_), print), "\n");
}

ScheduleConfig ScheduleApplier::default_schedule(const Kernel& kernel) const {
  return schedule::default_schedule(state_of(kernel).kernel, machine_of(target_));
}

ScheduleQuality ScheduleConfig::evaluate_quality(const Kernel& kernel, const Target& target,
                                                 int threads) const {
  if (!ScheduleApplier(target, threads).validate_schedule(kernel, *this)) return {};
  const tuning::Task task(kernel, {.target = target, .threads = threads});
  const schedule::CostContext given = task.cost_context();
  const schedule::Cost cost = estimate_cost(nests_of(kernel, *this, target), given);
  const auto value = [&](const Dim& dim) {
    return static_cast<double>(substitute(dim, given.sizes).constant_term());
  };
  double seconds_at_peak = 0;
  for (const kernel::Stage& stage : task.stages().stages) {
    seconds_at_peak += value(flops_of(stage)) / peak_flops(given, stage.value->dtype);
  }
  double bytes = 0;
  for (const kernel::Buffer& param : task.stages().params) bytes += value(bytes_of(param));

  ScheduleQuality quality{.estimated_speed = fraction(seconds_at_peak, cost.seconds),
                          .memory_efficiency = fraction(bytes, cost.traffic),
                          .parallelism = cost.parallelism};
  quality.overall =
      (0.6 * quality.estimated_speed) + (0.2 * (quality.memory_efficiency + quality.parallelism));
  return quality;
}

}  // namespace minitvm::autoschedule
