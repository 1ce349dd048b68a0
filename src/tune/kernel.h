#pragma once

#include <minitvm/kernel.h>

#include "lower/kernel_table.h"

namespace minitvm::tuning {

autoschedule::Kernel kernel_of(const lower::ScheduledKernel& scheduled);

}  // namespace minitvm::tuning
