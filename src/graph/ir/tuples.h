#pragma once

#include "graph/ir/builder.h"

namespace minitvm::ir {

/// The tensors and packs within `values`, in order.
Values take_apart(Builder& builder, const Values& values);

/// The reverse: values that are nested like `types`.
Values put_together(Builder& builder, const Types& types, const Values& flat);

}  // namespace minitvm::ir
