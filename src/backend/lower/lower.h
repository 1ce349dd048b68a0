#pragma once

// Lowering takes an optimized graph to a host program with loop nests. fusion.h groups nodes into
// kernels, kernels.h writes each as stages, kernel_table.h schedules the distinct ones, and
// host_code.h emits the code that launches them and manages their memory.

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

/// Turns a module with no weights, composites or tuples left into a program. For a variant of a
/// portable library, `shared` takes the constants.
Lowered lower(const ir::Module& module, const Machine& machine, const ChosenSchedules& chosen = {},
              const Donations& donations = {}, SharedConstants* shared = nullptr);

/// How a library describes one of its inputs or outputs.
TensorInfo describe(const std::string& name, DataType dtype, const Dims& shape);

/// The text of `inspect --stage kernels`: each distinct kernel with its schedule.
std::string list_kernels(const Lowered& lowered);

}  // namespace minitvm::lower
