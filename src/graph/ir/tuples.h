#pragma once

#include "graph/ir/builder.h"

namespace minitvm::ir {

/// Returns the tensors and packs within `values`, in order.
Values take_apart(Builder& builder, const Values& values);

/// Undoes `take_apart`, and returns values that are nested like `types`.
Values put_together(Builder& builder, const Types& types, const Values& flat);

}  // namespace minitvm::ir
