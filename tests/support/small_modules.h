#pragma once

// Small modules in the text form, for the tests of passes and of lowering.

#include <minitvm/executable.h>

#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm {

/// `main` is the entry function from its parameters on, followed by any other functions. A
/// parameter whose name starts with a capital becomes a constant with random elements.
ir::Module small_module(const std::string& main);

/// Random elements for each input that is no weight. Every open extent is 5.
NamedTensors random_inputs(const ir::Module& module);

/// The names of the module's operations in order, such as "add if neg abs". Constants and
/// broadcasts are left out, since every number in a formula takes one of each.
std::string operations_in(const ir::Module& module);

/// The types of the operands of the first node with this name, such as "uint8[4, 8], int8[8, 3]".
std::string operand_types(const ir::Module& module, const std::string& operation);

/// Removes the dead code from a pass's result and verifies it, as the pipeline does. It then
/// expects the evaluator to get the same bits from the two modules.
ir::Module with_same_bits(const ir::Module& before, const ir::Module& after);
/// This is for a pass that may change how floats are rounded.
ir::Module with_close_results(const ir::Module& before, const ir::Module& after);

}  // namespace minitvm
