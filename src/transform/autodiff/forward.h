#pragma once

#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

/// Forward mode. It copies the function's body into the builder, with a tangent beside each active
/// value. `sources` may be any of the function's values, and each of `tangents` is added to
/// whatever tangent reaches its source. `present` lists the sources whose tangents are sure to be
/// present, in the sense of presence.h.
Derived linearize(ir::Builder& builder, Functions& functions, const ir::Function& function,
                  const ir::Values& arguments, const ir::Values& sources,
                  const ir::Values& tangents, const ir::Values& present, Copies* copies = nullptr);

}  // namespace minitvm::autodiff
