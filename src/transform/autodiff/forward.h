#pragma once

#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

/// Copies the function's body into the builder with a tangent beside each active value. `sources`
/// are any of its values, and `tangents` are added to whatever reaches them. Those of the
/// sources in `present` are known not to be zeros that stand for none.
Derived linearize(ir::Builder& builder, Functions& functions, const ir::Function& function,
                  const ir::Values& arguments, const ir::Values& sources,
                  const ir::Values& tangents, const ir::Values& present);

}  // namespace minitvm::autodiff
