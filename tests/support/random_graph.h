#pragma once

#include <minitvm/executable.h>

#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::ir {

struct RandomProgram {
  Module module;
  /// Each gives every input that is no weight. Symbolic extents differ from set to set.
  std::vector<NamedTensors> input_sets;
};

/// A small program that runs without error on each of its input sets. It is well conditioned there:
/// an implementation that sums in another order, fuses multiplies with adds, and is off by a few
/// units in the last place in exp and its kin still gives outputs that are `close`.
RandomProgram random_program(int seed);

}  // namespace minitvm::ir
