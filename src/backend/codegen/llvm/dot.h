#pragma once

#include "backend/codegen/llvm/emitter.h"

namespace minitvm::codegen {

/// Adds a Dot of these words to a vector of sums. The machine must have the Dot's instruction.
Value* add_dot(Emitter& emitter, const Machine& machine, const kernel::Dot& dot,
               const Values& words, Value* sums);

}  // namespace minitvm::codegen
