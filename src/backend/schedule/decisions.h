#pragma once

#include <minitvm/search_space.h>

#include <vector>

#include "backend/schedule/steps.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// Something that a rule could have done otherwise.
struct Decision {
  Name name;
  autoschedule::Choice::Kind kind;
  /// In rising order.
  Ints options;
  int64_t usual;
};

struct Outcome {
  /// If a step is illegal, it is the last.
  Schedule steps;
  std::vector<Decision> decisions;
};

/// Runs the rules. Decisions that are not `given` go their usual way.
Outcome follow_rules(const kernel::Kernel& kernel, const Machine& machine, bool with_winograd,
                     const autoschedule::SearchSpace::Values& given);

}  // namespace minitvm::schedule
