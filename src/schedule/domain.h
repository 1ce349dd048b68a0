#pragma once

#include <vector>

#include "schedule/plan.h"

namespace minitvm::schedule {

struct Leaf {
  Loop loop;
  Symbol variable;
};
using Leaves = std::vector<Leaf>;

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
