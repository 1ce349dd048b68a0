#pragma once

// A decoder runs a prompt with many rows, and then each step with one. A prompt's kernels are bound
// by arithmetic and a step's by memory, so no one schedule suits both. Such a kernel gets a second
// version for one row, which is scheduled and tuned on its own. The host program picks between
// them.

#include <optional>

#include "backend/lower/kernels.h"

namespace minitvm::lower {

struct Version {
  /// When the version may run.
  Condition condition;
  FusedKernel kernel;
};

/// Gives the version for one row of a block product, or for one query over many keys. A kernel has
/// none if it is of another kind, or if its rows are known to be one or to be more.
std::optional<Version> decoding_version(const FusedKernel& fused);

}  // namespace minitvm::lower
