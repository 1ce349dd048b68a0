#pragma once

#include "transform/batching/batch.h"

namespace minitvm::batching {

/// Gives a custom_vjp for batched operands, whose rules are new functions of the library. All its
/// `results` are batched.
ir::Composite with_batched_rules(ir::Composite op, const Library& library, const Dim& size,
                                 const std::vector<bool>& is_batched, size_t results);

}  // namespace minitvm::batching
