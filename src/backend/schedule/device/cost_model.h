#pragma once

#include "backend/schedule/cost/cost_model.h"

namespace minitvm::schedule {

/// These are `estimate_cost` and `peak_flops` for a typical GPU.
Cost estimate_device_cost(const std::vector<kernel::Nest>& nests, const CostContext& context);
double peak_device_flops();

}  // namespace minitvm::schedule
