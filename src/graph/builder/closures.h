#pragma once

// A closure is a pack of a tag, which names a function, and of a pack of what that captured.

#include <string>

#include "graph/builder/builder_state.h"

namespace minitvm::nn {

/// The function that takes a closure and its arguments, and calls what the tag names. It knows each
/// of the builder's closures that could have this signature.
ir::Function dispatcher(const BuilderState& state, const std::string& name,
                        const ir::Signature& signature);

}  // namespace minitvm::nn
