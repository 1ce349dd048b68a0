#pragma once

#include <cstdint>

#include "backend/lower/donation.h"
#include "support/base/machine.h"
#include "transform/autodiff/of_graphs.h"

namespace minitvm::autodiff {

/// The derivative of the module, with as little of its entry under checkpoints as lets a run fit in
/// `limit` bytes beside its inputs, outputs and weights. Throws Error with the least that would do,
/// or if the memory is not known before the run.
ir::Module within_memory(const ir::Module& module, const Derivative& derivative, int64_t limit,
                         const Machine& machine, const lower::Donations& donations = {});

}  // namespace minitvm::autodiff
