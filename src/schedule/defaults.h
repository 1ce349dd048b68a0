#pragma once

#include <minitvm/search_space.h>

#include "base/machine.h"
#include "schedule/steps.h"

namespace minitvm::schedule {

/// The schedule that a kernel gets without tuning. It follows from the kernel's axes and accesses
/// and from the machine's vectors, registers and caches, and never from a thread count.
autoschedule::ScheduleConfig default_schedule(const kernel::Kernel& kernel, const Machine& machine,
                                              bool with_winograd = true);

/// The schedules that the default rules make when their decisions go other ways.
autoschedule::SearchSpace derive_space(const kernel::Kernel& kernel, const Machine& machine,
                                       bool with_winograd);

}  // namespace minitvm::schedule
