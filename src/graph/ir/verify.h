#pragma once

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// Throws Error unless the module is well formed: values and symbols are defined once and used in
/// scope, types are those that inference gives, and calls fit their callees.
void verify(const Module& module);

}  // namespace minitvm::ir
