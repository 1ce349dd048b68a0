#pragma once

// Attention's scores are cheap to compute and costly to keep. The same holds for all that is made
// of them, one matrix at a time: the probabilities, the statistics of their rows, and the
// derivatives of both. This file calls all those values scores.

#include <map>
#include <optional>

#include "graph/ir/ir.h"

namespace minitvm::optimize {

/// What is known of a value that belongs to the scores, or that is a product with them.
struct Score {
  const ir::Node* node = nullptr;
  /// The value is a batch of matrices of this shape, whatever axes a reshape has given it.
  Dims matrix;
  /// Whether it comes after a softmax, and whether it has been transposed since.
  bool follows_softmax = false;
  bool is_swapped = false;
  /// Whether it is a product that takes scores in. Those are where the scores end.
  bool is_last = false;
  /// Whether only a derivative of attention would compute it.
  bool is_derivative = false;
};
using Scores = std::map<ir::Value, Score>;

/// Follows every batch of products in the region, though not in the regions inside it.
Scores scores_in(const ir::Function& function, const ir::Region& region);

}  // namespace minitvm::optimize
