#pragma once

#include <minitvm/executable.h>

#include <filesystem>

#include "base/machine.h"
#include "graph/ir.h"
#include "lower/lower.h"

namespace minitvm {

/// Runs every graph pass on a module whose weights are bound.
ir::Module optimized(ir::Module module, const Machine& machine);

/// Packs the weights, and writes the library.
void write_library(const lower::Lowered& lowered, const Machine& machine,
                   const std::filesystem::path& path);

/// For a library that is not worth a place in the cache.
Executable build_uncached(const lower::Lowered& lowered, const Machine& machine, int threads);

}  // namespace minitvm
