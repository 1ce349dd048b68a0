#pragma once

#include "backend/lower/frame.h"
#include "backend/lower/host_code.h"
#include "backend/scalar/nest.h"

namespace minitvm::lower {

/// Emits the launch of a composite's scalar nest, and then raises the error of any check that
/// stopped it.
void emit_scalar_launch(const ModuleContext& context, Frame& frame, const ir::Node& composite,
                        const scalar::ScalarNest& made, std::vector<host::Address> outputs);

}  // namespace minitvm::lower
