#pragma once

// Where a block's local buffers lie, and what keeps its threads from racing for them.

#include <map>
#include <set>

#include "backend/ir/loops.h"

namespace minitvm::schedule {

struct Uses {
  std::set<kernel::Buffer> read;
  std::set<kernel::Buffer> written;
};
Uses uses_of(const kernel::Stmt& stmt);

/// Gives each local buffer the greatest shape that it may have. Throws Illegal if that is unknown.
void fix_sizes(kernel::Nest& nest);

/// Buffers that pass between regions, each with the most threads that any of those has.
using Passed = std::map<kernel::Buffer, int64_t>;

/// Of the buffers that are `passed` between regions, those of which each thread touches only its
/// own few elements go to registers, and the others to shared memory. The nest is unrolled.
void place_locals(kernel::Nest& nest, const Passed& passed);

void add_barriers(kernel::Nest& nest);

}  // namespace minitvm::schedule
