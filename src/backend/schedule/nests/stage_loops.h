#pragma once

#include <map>
#include <vector>

#include "backend/schedule/nests/long_sums.h"
#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// The part of one axis that a stage computes.
struct Span {
  Dim start;
  Dim extent;
};

/// What is known of one of the loops that were made.
struct LoopRecord {
  Symbol variable;
  /// The conditions that the loop's extent guarantees.
  std::vector<Condition> facts;
};

struct StageLoops {
  kernel::Block block;
  std::map<Name, LoopRecord> loops;
  std::optional<Compensation> compensation;
};

/// Makes the loops of one stage. A Local stage computes `region` into `storage`, which has that
/// shape. The `facts` are known to hold wherever the block is put. Throws Illegal.
StageLoops make_loops(const StagePlan& plan, const std::vector<Span>& region,
                      const kernel::Buffer& storage, const std::vector<Condition>& facts,
                      bool is_on_device);

}  // namespace minitvm::schedule
