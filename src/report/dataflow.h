#pragma once

// Works out from a program's host code which kernels read each other's results, and where in the
// workspace those results lie. A site is a place in the host code that launches a kernel.

#include <optional>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::report {

/// What one site reads and writes. A size that depends on data is replaced by an estimate.
struct SiteFlow {
  /// The sites whose results it reads.
  std::vector<size_t> sources;
  /// This is null for a routine of the runtime.
  kernel::Buffer result;
  /// The fewest bytes that the site must read and write.
  int64_t bytes = 0;
};

/// A stretch of the workspace, from the site that writes it to the last that reads it.
struct LiveRange {
  size_t first = 0;
  size_t last = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Dataflow {
  std::vector<SiteFlow> sites;
  std::vector<LiveRange> workspace;
};

/// The program's inputs must have fixed shapes. Values that pass through packs or calls are not
/// followed.
Dataflow trace_dataflow(const host::Program& program);

}  // namespace minitvm::report
