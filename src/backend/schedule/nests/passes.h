#pragma once

#include "backend/schedule/nests/assemble.h"

namespace minitvm::schedule {

/// Runs the table of passes that finish a kernel's nests. Code generators only expand the unrolled
/// loops after this, so what the cost model and `--stage loops` see is what runs. Throws Illegal.
std::vector<kernel::Nest> run_loop_passes(Assembly assembly, const Machine& machine);

}  // namespace minitvm::schedule
