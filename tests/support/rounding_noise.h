#pragma once

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// Whether correct implementations may round this operation on `dtype` differently.
bool rounds_freely(const Op& op, DataType dtype);

/// The module with an error of random sign after each such operation, about as large as a correct
/// implementation's may be. How far that moves the outputs shows how well conditioned it is.
Module with_rounding_noise(Module module);

}  // namespace minitvm::ir
