#pragma once

// The transform `tensorize`, for products of 16-bit floats. It marks a reduction loop that is
// already tiled to the instruction's shape. The loop keeps its meaning, so a target without the
// instruction just runs it.

#include <map>

#include "backend/ir/instructions.h"
#include "backend/schedule/plan.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// Each loop's variable, with the instruction that the loop is given to.
using TensorizedLoops = std::map<Symbol, const kernel::Instruction*>;

/// Checks as much as is possible before the loops are made. Throws Illegal.
void expect_tile_product(const StagePlan& plan, const Name& loop,
                         const kernel::Instruction& instruction);

/// The names of a tensorized loop's buffers.
struct Operands {
  std::string_view instruction;
  Names factors;
  Name sums;
};

/// Checks the region's loops over `tensorized`, and replaces them if the device has the
/// instruction. Throws Illegal.
std::vector<Operands> use_tensor_cores(kernel::Stmt& region, const TensorizedLoops& tensorized,
                                       const Machine& machine);

/// Throws Illegal unless the operands are where the instruction needs them: the factors in shared
/// memory, and the sums in registers.
void expect_scopes(const Operands& operands, const kernel::Nest& nest);

}  // namespace minitvm::schedule
