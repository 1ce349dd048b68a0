#pragma once

#include <minitvm/search_space.h>

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

struct Scheduled {
  autoschedule::ScheduleConfig config;
  std::vector<kernel::Nest> nests;
};

/// The schedule that a kernel gets without tuning. It follows from the kernel's axes and accesses
/// and from the machine's vectors, registers and caches, and never from a thread count.
///
/// If a step of the rules is illegal, the kernel is scheduled without it. That is a fault in the
/// rules, so it throws InternalError instead where MINITVM_STRICT_SCHEDULES is set, as in the
/// tests.
Scheduled schedule_by_default(const kernel::Kernel& kernel, const Machine& machine,
                              bool with_winograd = true);

inline autoschedule::ScheduleConfig default_schedule(const kernel::Kernel& kernel,
                                                     const Machine& machine,
                                                     bool with_winograd = true) {
  return schedule_by_default(kernel, machine, with_winograd).config;
}

/// Drops as little as it can to make a schedule legal, and at worst gives the plain one.
Scheduled without_illegal_steps(const kernel::Kernel& kernel,
                                const autoschedule::ScheduleConfig& config, const Machine& machine);

/// A schedule that is legal for every kernel. Each stage is computed whole, and its points are
/// shared among the threads.
autoschedule::ScheduleConfig plain_schedule(const kernel::Kernel& kernel, const Machine& machine);

/// The search space of a kernel: the schedules that the default rules make when their decisions go
/// other ways.
autoschedule::SearchSpace derive_space(const kernel::Kernel& kernel, const Machine& machine,
                                       bool with_winograd);

}  // namespace minitvm::schedule
