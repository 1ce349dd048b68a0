#pragma once

#include "graph/ir/ir.h"
#include "support/base/machine.h"

namespace minitvm::scalarize {

/// Wraps the loops and the runs of operations that are quicker on scalars than as kernels, as
/// backend/scalar/nest.h describes. No other pass may follow it.
ir::Module use_scalars(const ir::Module& module, const Machine& machine);

}  // namespace minitvm::scalarize
