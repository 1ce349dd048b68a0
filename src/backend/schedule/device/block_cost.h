#pragma once

#include "backend/schedule/cost_model.h"

namespace minitvm::schedule {

/// `estimate_cost` and `peak_flops`, for a typical GPU.
Cost estimate_block_cost(const std::vector<kernel::Nest>& nests, const CostContext& given);
double peak_block_flops();

}  // namespace minitvm::schedule
