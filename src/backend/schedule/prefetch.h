#pragma once

#include "backend/schedule/steps.h"

namespace minitvm::schedule {

/// Adds hints to the innermost loop under `loop` that reads `buffer`, so that over one iteration
/// of `loop` they sweep the stretch of the buffer that the next iteration starts at. Throws
/// Illegal.
void add_prefetches(kernel::Stmt& loop, const Name& buffer);

}  // namespace minitvm::schedule
