#pragma once

#include <minitvm/kernel.h>

#include "backend/lower/kernel_table.h"

namespace minitvm::tuning {

autoschedule::Kernel kernel_of(const lower::ScheduledKernel& scheduled);

}  // namespace minitvm::tuning
