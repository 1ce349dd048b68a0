#pragma once

#include <vector>

#include "backend/schedule/nests/long_sums.h"
#include "backend/schedule/plan.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// A kernel's nests with all their loops in place, and the work that is left for the loop passes.
/// Loops are known by their variables.
struct Assembly {
  /// They are in the order in which they run.
  std::vector<kernel::Nest> nests;
  /// Each loop that is to prefetch, with the name of its buffer.
  std::vector<std::pair<Symbol, Name>> prefetches;
  /// The loops that are given to a GPU's tensor cores, each with its instruction.
  std::map<Symbol, const kernel::Instruction*> tensorized;
  std::vector<Compensation> compensations;

  std::pair<kernel::Nest*, kernel::Stmt*> find(const Symbol& loop);
};

/// Throws Illegal.
Assembly assemble(const Plan& plan, const Machine& machine);

/// The extents of the part of a stage that is computed at a time. Its consumers must have their
/// final loops. Throws Illegal.
Dims extents_at_a_time(const Plan& plan, const Name& stage, const Machine& machine);

}  // namespace minitvm::schedule
