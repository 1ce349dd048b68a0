#pragma once

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// Adds prefetches to the innermost loop under `loop` that reads `buffer`. They are spread over one
/// iteration of `loop`, and together cover the part of the buffer that the next iteration reads.
/// A loop that leaves the reading to another nest gets none. Throws Illegal.
void add_prefetches(kernel::Stmt& loop, const Name& buffer);

bool reads_buffer(kernel::Block& block, const Name& buffer);

}  // namespace minitvm::schedule
