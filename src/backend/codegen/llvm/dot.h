#pragma once

#include "backend/codegen/llvm/emitter.h"

namespace minitvm::codegen {

/// Adds a Dot of these words to a vector of sums. The machine must have the Dot's instruction.
Value* add_dot(Emitter& emitter, const Machine& machine, const kernel::Dot& dot,
               const Values& words, Value* sums);

/// Multiplies two words of A by a vector of four words of B. Each half of B has its square of sums.
Values add_mma(Emitter& emitter, const kernel::Dot& dot, const Values& a, Value* b,
               const Values& squares);

}  // namespace minitvm::codegen
