#pragma once

// Arithmetic on derivatives of any type: tensors, tuples and packs.

#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

ir::Value zeros(ir::Builder& builder, const ir::Type& type);
ir::Value or_zeros(ir::Builder& builder, const std::optional<ir::Value>& value,
                   const ir::Type& type);
ir::Value add(ir::Builder& builder, ir::Value a, ir::Value b);

/// Gives the value exactly the extents of this type. The caller knows that they equal the value's
/// own, though they may be written with other symbols.
ir::Value conform(ir::Builder& builder, ir::Value value, const ir::Type& type);

/// Does what `conform` does for a derivative that a user gave, after checking its type. `what`
/// names it in errors.
ir::Value conform_checked(ir::Builder& builder, ir::Value value, const ir::Type& type,
                          const std::string& what);

/// These two convert between the derivative of a pack and the derivatives of its fields. The layout
/// depends on the fields' types alone, so that any two derivatives of one pack can be added.
ir::Value pack_derivatives(ir::Builder& builder, const ir::Values& derivatives);
ir::Values unpack_derivatives(ir::Builder& builder, ir::Value pack, const ir::Types& types);

}  // namespace minitvm::autodiff
