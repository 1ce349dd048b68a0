#pragma once

#include <string>

#include "graph/ir/ir.h"

namespace minitvm::autodiff {

/// The module with an entry that calls one of its functions. Each tensor among the arguments and
/// results is named by its position: "arg1", or "arg1.0" in a tuple. Throws Error for a pack.
ir::Module with_entry(const ir::Module& module, const std::string& function);

}  // namespace minitvm::autodiff
