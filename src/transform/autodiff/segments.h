#pragma once

// Where to cut a function's straight line for checkpoints. Every segment but the last is run again
// in the backward pass, which then holds one segment's values and those at the cuts before it.

#include <optional>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::autodiff {

/// Ascending positions among the nodes of a function's body.
using Cuts = std::vector<size_t>;

/// An estimate of the memory that each choice of cuts takes.
class SegmentModel {
 public:
  /// `bytes` is the memory of the backward pass with no checkpoints. It calibrates the estimate,
  /// since how much of what a node computes is kept depends on its rule and on fusion.
  SegmentModel(const ir::Function& function, int64_t bytes);

  /// The cuts that fit the budget with the longest last segment, if any fit.
  std::optional<Cuts> cuts_within(double budget) const;
  double least_budget() const;

 private:
  struct Place {
    size_t position = 0;
    /// `live` counts the bytes of the values that are live across this place, and `made` those of
    /// all values computed before it.
    double live = 0;
    double made = 0;
  };

  /// The places at which a cut is considered. The first is the start of the function, and the last
  /// is its end.
  std::vector<Place> places_;
};

/// The function with each segment that ends at a cut under a checkpoint.
ir::Function with_checkpoints(const ir::Function& function, const Cuts& cuts);

}  // namespace minitvm::autodiff
