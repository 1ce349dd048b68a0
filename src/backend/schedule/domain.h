#pragma once

#include <functional>
#include <vector>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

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

/// The stage's loops, and its axes in terms of them.
struct Domain {
  Leaves leaves;
  /// From the start of the region.
  Dims offsets;
  /// They fail at the spare points of splits that do not divide.
  std::vector<Condition> guards;
};

/// Gives a stage's loops their extents, from those of its axes.
Domain replay(const StagePlan& plan, const Dims& axis_extents);

}  // namespace minitvm::schedule
