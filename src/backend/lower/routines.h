#pragma once

#include "backend/ir/program.h"
#include "graph/ir/ir.h"

namespace minitvm::lower {

/// Describes the launch of a print, or of a node for which ir::is_routine holds. The caller adds
/// the addresses of the node's operands and results, and the site.
host::LaunchRoutine launch_of_routine(const ir::Function& function, const ir::Node& node);

}  // namespace minitvm::lower
