#pragma once

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// Rewrites the register tiles whose Dots have a matrix instruction, such as smmla, so that each
/// instruction serves two rows. A Dot in loops of any other form stays, and takes a row at a time.
void pair_rows_of_tiles(kernel::Block& block, const Machine& machine);

}  // namespace minitvm::schedule
