#pragma once

#include <string>

#include "backend/ir/program.h"
#include "backend/lower/donation.h"
#include "backend/lower/kernel_table.h"
#include "backend/lower/weights.h"
#include "graph/ir/ir.h"
#include "support/base/machine.h"

namespace minitvm::lower {

struct Lowered {
  host::Program program;
  WeightPlan weights;
  std::deque<ScheduledKernel> kernels;
};

/// Turns a module with no weights, composites or tuples left into a program.
Lowered lower(const ir::Module& module, const Machine& machine, const ChosenSchedules& chosen = {},
              const Donations& donations = {});

/// Each distinct kernel with its schedule, for people.
std::string list_kernels(const Lowered& lowered);

}  // namespace minitvm::lower
