#pragma once

#include <minitvm/target.h>
#include <minitvm/tensor.h>

#include <functional>

#include "backend/schedule/apply.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

using Filler = std::function<double(int64_t position)>;

/// The reason, or "(legal)".
std::string refusal(const kernel::Kernel& kernel, const autoschedule::ScheduleConfig& config,
                    const Machine& machine = machine_of(Target()));

/// The elements of the kernel's output. Buffers that it only writes start as NaN.
Tensor run(const kernel::Kernel& kernel, const autoschedule::ScheduleConfig& config,
           const Filler& fill, const Substitution& sizes,
           const Machine& machine = machine_of(Target()));

}  // namespace minitvm::schedule
