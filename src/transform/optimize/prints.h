#pragma once

#include "graph/ir/ir.h"

namespace minitvm::optimize {

ir::Module remove_prints(ir::Module module);

/// Removes the prints inside silent composites, which then call silent copies of the functions that
/// print. It must come before those composites are inlined.
ir::Module remove_silent_prints(ir::Module module);

}  // namespace minitvm::optimize
