#pragma once

#include "graph/ir.h"
#include "kernel/program.h"
#include "lower/donation.h"
#include "lower/kernel_table.h"
#include "lower/weights.h"

namespace minitvm::lower {

/// What the functions of a module share.
struct Shared {
  const ir::Module& module;
  KernelTable& kernels;
  WeightPlan& weights;
  host::Program& program;
  const Donations& donations;
};

/// Fuses a function into kernels, and adds the host code that runs them to the program.
void add_host_function(const Shared& shared, const ir::Function& function);

}  // namespace minitvm::lower
