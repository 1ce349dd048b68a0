#pragma once

// Derivatives as values, of any type.

#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

ir::Value zeros(ir::Builder& builder, const ir::Type& type);
ir::Value or_zeros(ir::Builder& builder, const std::optional<ir::Value>& value,
                   const ir::Type& type);
ir::Value add(ir::Builder& builder, ir::Value a, ir::Value b);

/// The value with exactly this type's extents, which its own are known to equal.
ir::Value conform(ir::Builder& builder, ir::Value value, const ir::Type& type);

/// Likewise for a tangent or cotangent that a user gave, which is checked.
ir::Value fit(ir::Builder& builder, ir::Value value, const ir::Type& type, const std::string& what);

/// The derivative of a pack, from those of its fields; and back, given the fields' types. The
/// layout depends on those types alone, so that any two derivatives of one pack can be added.
ir::Value pack_derivatives(ir::Builder& builder, const ir::Values& derivatives);
ir::Values unpack_derivatives(ir::Builder& builder, ir::Value pack, const ir::Types& types);

}  // namespace minitvm::autodiff
