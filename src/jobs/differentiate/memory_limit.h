#pragma once

#include <cstdint>

#include "backend/lower/donation.h"
#include "support/base/machine.h"
#include "transform/autodiff_api/of_graphs.h"

namespace minitvm::autodiff {

/// The derivative of the module, with the least recomputation that lets a run fit in `limit` bytes,
/// not counting its inputs, outputs and weights. If nothing fits, it throws Error with the smallest
/// limit that would work. It also throws if the memory is not known before the run.
ir::Module within_memory(const ir::Module& module, const Derivative& derivative, int64_t limit,
                         const Machine& machine, const lower::Donations& donations = {});

}  // namespace minitvm::autodiff
