#pragma once

#include "graph/ir/ir.h"
#include "support/base/machine.h"

namespace minitvm::scalarize {

/// Where one loop on scalars stacks several values only for other such loops to step through, as a
/// gradient's forward sweep does, the values become the rows of one array. A step then reads one
/// run of memory, and the long axis, if there is one, comes last.
ir::Function merge_tapes(const ir::Function& function, const Machine& machine);

}  // namespace minitvm::scalarize
