#pragma once

// At run time, a closure is a pack of two fields: a tag, which is the number of a function, and a
// pack of the values that the function captured. The IR has no indirect call, so applying an
// unknown closure calls a dispatcher, which branches on the tag. This is known as
// defunctionalization.

#include <string>

#include "graph/builder/builder_state.h"

namespace minitvm::builder {

/// Builds the function that takes a closure and its arguments, and calls the function that the tag
/// names. It has a branch for each of the builder's closures that could have this signature.
ir::Function dispatcher(const BuilderState& state, const std::string& name,
                        const ir::Signature& signature);

}  // namespace minitvm::builder
