#pragma once

#include "backend/lower/fusion.h"

namespace minitvm::lower {

/// A kernel has at most this many nodes, which keeps it quick to compile.
inline constexpr int kMaxNodes = 256;

/// Groups a function's values into kernels of at most one product and one output each. It asks
/// `fusion` only for types and definitions.
Placements group_into_kernels(const Fusion& fusion);

}  // namespace minitvm::lower
