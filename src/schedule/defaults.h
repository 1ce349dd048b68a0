#pragma once

#include "base/machine.h"
#include "schedule/steps.h"

namespace minitvm::schedule {

/// The schedule that a kernel gets without tuning. It follows from the kernel's axes and accesses
/// and from the machine's vectors, registers and caches, and never from a thread count.
Schedule default_schedule(const kernel::Kernel& kernel, const Machine& machine);

}  // namespace minitvm::schedule
