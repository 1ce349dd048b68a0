#pragma once

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// Adds prefetches to the innermost loop under `loop` that reads `buffer`. They are spread over one
/// iteration of `loop`, and together cover the part of the buffer that the next iteration reads.
/// Throws Illegal.
void add_prefetches(kernel::Stmt& loop, const Name& buffer);

}  // namespace minitvm::schedule
