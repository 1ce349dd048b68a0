#pragma once

// The rules by which types bind symbols, which the builder, the parser and the verifier share. A
// symbol is bound where it gets its value: a parameter of the type float32[n, 2*n] binds n to the
// extent of its first axis.

#include <functional>

#include "graph/ir/ops.h"

namespace minitvm::ir {

/// The symbols that values of these types would bind. Throws Error if one is nowhere an extent on
/// its own, or if no value can have such a type.
Symbols new_symbols(const Types& types, const std::function<bool(const Symbol&)>& in_scope);

/// The requirement that an extent lies in the range of the symbol that it binds.
Require within_range(const Dim& extent, const Symbol& symbol);

}  // namespace minitvm::ir
