#pragma once

#include <map>
#include <utility>
#include <vector>

#include "support/symbolic/shape.h"

namespace minitvm::nn {

/// Each step (i, j) has i < j. It replaces operand i by its product with operand j, which is then
/// used up, so the result ends in place 0.
using ContractionOrder = std::vector<std::pair<int64_t, int64_t>>;

/// Chooses the order in which to multiply operands that have these labels on their axes. For a few
/// operands it takes the fewest multiplications, and for many it is greedy. Run-time extents count
/// as typical ones.
ContractionOrder contraction_order(const std::vector<Ints>& operands, const Ints& output,
                                   const std::map<int64_t, Dim>& extents);

}  // namespace minitvm::nn
