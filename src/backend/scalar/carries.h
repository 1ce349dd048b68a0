#pragma once

#include <set>
#include <utility>

#include "graph/ir/ir.h"

namespace minitvm::scalar {

/// A node that takes over a tensor's memory, with the tensor's place among its operands.
using Takeovers = std::set<std::pair<const ir::Node*, size_t>>;

size_t carry_count(const ir::Node& loop);

/// Finds the large carries that a loop can keep in memory, because each version of one is dead once
/// the next is made. The result has the loop itself, and each update or inner loop on the way.
Takeovers find_carries_in_memory(const ir::Function& function, const ir::Node& loop);

}  // namespace minitvm::scalar
