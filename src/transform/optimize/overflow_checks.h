#pragma once

#include "graph/ir/builder.h"

namespace minitvm::optimize {

/// Whether the way in which a value is computed shows that it cannot overflow float16, so that it
/// needs no check. Examples are a tanh, and a float16 value that is clipped or halved.
bool fits_float16(const ir::Builder& builder, ir::Value value);

}  // namespace minitvm::optimize
