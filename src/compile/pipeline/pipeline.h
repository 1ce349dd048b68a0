#pragma once

#include <minitvm/executable.h>

#include "backend/codegen/codegen.h"
#include "backend/lower/lower.h"
#include "graph/ir/ir.h"
#include "support/base/machine.h"

namespace minitvm {

/// Runs every graph pass on a module whose weights are bound.
ir::Module optimized(ir::Module module, const Machine& machine);

/// Packs the weights, and generates the code.
codegen::ObjectCode build_code(const lower::Lowered& lowered, const Machine& machine);

/// Builds a library in memory, for one that is not worth a place in the cache.
Executable build_uncached(const lower::Lowered& lowered, const Machine& machine, int threads);

}  // namespace minitvm
