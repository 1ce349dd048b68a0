#pragma once

#include <vector>

#include "transform/precision/hazards.h"
#include "transform/precision/numbering.h"

namespace minitvm::precision {

/// Finds the floats that decide a size, a position or a branch: Resize's scales, sampling grids,
/// boxes, loop counters, and whatever is compared, ranked, rounded or turned into an integer.
/// Rounding one of them does not add a small error to the result, but gives another result.
///
/// In a classifier that ends in an ArgMax, every value has some part in a decision. So the search
/// goes back only as far as the nearest layers, and the network before them may still be narrow.
class Decisions {
 public:
  Decisions(const ir::Module& module, const Hazards& hazards);

  /// Whether a node computes such a float, or computes further with one. An example of the second
  /// kind is a node that scales the boxes which NonMaxSuppression has chosen.
  bool involve(const ir::Function& function, const ir::Node& node) const;

  /// Whether a node is or contains a layer, which here means a product large enough to belong to a
  /// network. A small product that transforms coordinates is not a layer.
  bool has_layer(const ir::Function& function, const ir::Node& node) const;

 private:
  friend class DecisionSearch;

  bool is_layer(const ir::Function& function, const ir::Node& node) const;

  const Hazards& hazards_;
  Numbering numbers_;
  /// For each value's number, whether it feeds a decision, and whether it is computed from a float
  /// that does.
  std::vector<bool> decides_;
  std::vector<bool> follows_;
};

}  // namespace minitvm::precision
