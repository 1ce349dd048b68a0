#pragma once

// Decides whether each local buffer of a GPU nest lies in registers or in shared memory, and adds
// the barriers that keep threads from racing for the latter. threads.cpp explains regions.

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

/// The buffers that more than one region uses, each with the most threads that any of those regions
/// has.
using CrossRegionBuffers = std::map<kernel::Buffer, int64_t>;

/// A buffer that is `passed` between regions goes to registers if each thread touches only a few
/// elements of its own, and otherwise to shared memory. The nest must already be unrolled.
void place_locals(kernel::Nest& nest, const CrossRegionBuffers& passed);

void add_barriers(kernel::Nest& nest);

/// PoCL 3.1 miscompiles some kernels in which a whole block may pass barriers by. This moves each
/// test around barriers onto the statements between them, and lets each loop around barriers run
/// once without effect. The code generator then has such a loop run at least once.
void make_barriers_unconditional(kernel::Nest& nest);

}  // namespace minitvm::schedule
