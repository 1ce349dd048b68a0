#pragma once

#include "graph/ir/type.h"
#include "support/base/error.h"

namespace minitvm::ir {

/// Throws Error if a rank is too high. Call it before any reasoning about a shape, whose cost grows
/// with the cube of the rank.
inline void check_rank(size_t rank) {
  if (rank > kMaxRank) fail("rank {} is above the limit of {}", rank, kMaxRank);
}

}  // namespace minitvm::ir
