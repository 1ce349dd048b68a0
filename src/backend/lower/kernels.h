#pragma once

#include <string>
#include <vector>

#include "backend/ir/kernel.h"
#include "backend/lower/fusion.h"

namespace minitvm::lower {

/// A kernel, and what it stands for in the graph.
struct FusedKernel {
  /// The kernel's parameters are the inputs and then the outputs.
  kernel::Kernel kernel;
  ir::Values inputs;
  /// The first is the root's result.
  ir::Values outputs;
  /// The value that the output starts as, if the kernel updates in place.
  std::optional<ir::Value> updated;
  /// The name lists the main operations, as in "conv_add_max".
  std::string name;
  std::vector<std::string> sources;
};

/// Builds the kernel whose output is this node's result.
FusedKernel make_kernel(const Fusion& fusion, const ir::Node& root);

}  // namespace minitvm::lower
