#pragma once

#include <minitvm/graph.h>

namespace minitvm::training {

/// The classifier with a new last layer of this many outputs, whose weights are drawn as PyTorch
/// draws them. Throws Error unless the first output comes from a product or convolution by a
/// weight.
Graph with_new_head(const Graph& graph, int64_t classes, uint64_t seed);

}  // namespace minitvm::training
