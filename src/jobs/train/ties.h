#pragma once

// An exporter may store a shared weight twice, as PyTorch's does with tied embeddings: once for the
// lookup, and once transposed for the last layer. Equal elements are all that is left of the tie.

#include <minitvm/graph.h>

#include "support/base/containers.h"

namespace minitvm::training {

/// Both weights are positions among the model's inputs.
struct Tie {
  int64_t copy = 0;
  int64_t original = 0;
  bool is_transposed = false;
};

/// Finds the weights that repeat an earlier one. `labels` has each input's alias, or else its name.
std::vector<Tie> ties_among(const Graph& model, const Ints& weights,
                            const std::vector<std::string>& labels);

/// The value of the copy, when the original has this one.
Tensor copy_for(const Tie& tie, const Tensor& original);

}  // namespace minitvm::training
