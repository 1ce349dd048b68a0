#pragma once

// What flows between a program's kernels, and where it lies, read off the host code.

#include <optional>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::report {

/// Of one site. Sizes that depend on data are typical ones.
struct SiteFlow {
  /// The sites whose results it reads.
  std::vector<size_t> sources;
  kernel::Buffer result;
  /// The least that it reads and writes.
  int64_t bytes = 0;
};

/// A stretch of the workspace, from the site that writes it to the last that reads it.
struct Tenancy {
  size_t first = 0;
  size_t last = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Dataflow {
  std::vector<SiteFlow> sites;
  std::vector<Tenancy> workspace;
};

/// For a program whose inputs have fixed shapes. Values that pass through packs or calls are not
/// followed.
Dataflow trace_dataflow(const host::Program& program);

}  // namespace minitvm::report
