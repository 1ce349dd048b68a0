#pragma once

#include "graph/ir/ir.h"

namespace minitvm::optimize {

/// Makes a run fail at the first operation that makes a NaN from operands that hold none. It must
/// come before composites are inlined, since each of those is checked as a whole.
ir::Module insert_nan_checks(const ir::Module& module);

}  // namespace minitvm::optimize
