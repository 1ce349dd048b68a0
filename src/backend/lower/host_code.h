#pragma once

#include "backend/ir/program.h"
#include "backend/lower/donation.h"
#include "backend/lower/kernel_table.h"
#include "backend/lower/weights.h"
#include "graph/ir/ir.h"

namespace minitvm::lower {

/// The state that all the functions of a module share while they are lowered.
struct ModuleContext {
  const ir::Module& module;
  const Machine& machine;
  KernelTable& kernels;
  WeightPlan& weights;
  host::Program& program;
  const Donations& donations;
};

/// Fuses a function into kernels, and adds the host code that runs them to the program.
void add_host_function(const ModuleContext& context, const ir::Function& function);

}  // namespace minitvm::lower
