#pragma once

#include <functional>
#include <vector>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// One of the loops that a stage ends up with, after all its splits and fuses.
struct Leaf {
  Loop loop;
  Symbol variable;
};
using Leaves = std::vector<Leaf>;

inline bool is_spatial(const Leaf& leaf) { return leaf.loop.kind == kernel::AxisKind::Spatial; }
/// Whether the loop is part of a register tile, and so becomes straight-line code.
inline bool is_tile(const Leaf& leaf) {
  return leaf.loop.mode == kernel::LoopMode::Unrolled || leaf.loop.mode == kernel::LoopMode::Vector;
}
inline Leaves filtered(Leaves leaves, const std::function<bool(const Leaf&)>& keep) {
  std::erase_if(leaves, std::not_fn(keep));
  return leaves;
}

/// A stage's iteration domain: its loops with their extents, and its axes in terms of them.
struct Domain {
  Leaves leaves;
  /// Each axis's coordinate, counted from the start of the region that is computed.
  Dims offsets;
  /// Where a split does not divide its loop, these conditions exclude the points past the end.
  std::vector<Condition> guards;
};

/// Gives a stage's loops their extents, from those of its axes.
Domain infer_domain(const StagePlan& plan, const Dims& axis_extents);

}  // namespace minitvm::schedule
