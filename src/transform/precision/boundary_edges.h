#pragma once

#include <utility>
#include <vector>

#include "transform/precision/numbering.h"

namespace minitvm::precision {

/// The dataflow edges that cross the boundary of a call or of a node with regions. Each pair holds
/// the number of a value, and the number by which it is known on the other side.
struct BoundaryEdges {
  using Pairs = std::vector<std::pair<size_t, size_t>>;

  /// The edges that lead to parameters, from operands and from a loop's previous step.
  Pairs in;
  /// The edges that lead to the node's results.
  Pairs out;
};

BoundaryEdges boundary_edges(const ir::Module& module, const Numbering& numbers,
                             const ir::Function& function, const ir::Node& node);

/// How many of a node's first operands a loop carries from step to step.
size_t carry_count(const ir::Node& node);

}  // namespace minitvm::precision
