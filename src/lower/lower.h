#pragma once

#include <string>

#include "base/machine.h"
#include "graph/ir.h"
#include "kernel/program.h"
#include "lower/weights.h"

namespace minitvm::lower {

struct Lowered {
  host::Program program;
  WeightPlan weights;
  /// Each distinct kernel with its schedule, for people.
  std::string kernel_listing;
};

/// Turns a module with no weights, composites or tuples left into a program.
Lowered lower(const ir::Module& module, const Machine& machine);

}  // namespace minitvm::lower
