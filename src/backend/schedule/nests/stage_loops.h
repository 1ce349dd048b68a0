#pragma once

#include <map>
#include <vector>

#include "backend/schedule/nests/long_sums.h"
#include "backend/schedule/nests/regions.h"
#include "backend/schedule/plan.h"

namespace minitvm::schedule {

/// What is known of one of the loops that were made.
struct LoopRecord {
  Symbol variable;
  /// The conditions that the loop's extent guarantees.
  std::vector<Condition> facts;
  /// Whether its body is one test, which skips the iterations outside the stage's domain.
  bool skips_iterations = false;
};

struct StageLoops {
  kernel::Block block;
  std::map<Name, LoopRecord> loops;
  std::optional<Compensation> compensation;
};

/// Makes the loops of one stage. A Local stage computes `region` into `storage`, which has a
/// buffer for each result. The `facts` are known to hold wherever the block is put. Throws Illegal.
StageLoops make_loops(const StagePlan& plan, const Region& region, const kernel::Buffers& storage,
                      const std::vector<Condition>& facts, bool is_on_device);

}  // namespace minitvm::schedule
