#pragma once

#include <cstdint>
#include <functional>

#include "base/machine.h"
#include "graph/ir.h"
#include "lower/donation.h"

namespace minitvm::autodiff {

using Derivative = std::function<ir::Module(const ir::Module&)>;

/// The derivative of the module, with as little of its entry under checkpoints as lets a run fit in
/// `limit` bytes beside its inputs, outputs and weights. Throws Error with the least that would do,
/// or if the memory is not known before the run.
ir::Module within_memory(const ir::Module& module, const Derivative& derivative, int64_t limit,
                         const Machine& machine, const lower::Donations& donations = {});

}  // namespace minitvm::autodiff
