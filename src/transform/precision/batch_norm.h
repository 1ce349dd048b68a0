#pragma once

#include <functional>

#include "graph/ir/ir.h"

namespace minitvm::precision {

/// Folds each batch norm that `may_fold` into the weights of the product or convolution before it.
/// The optimizer does that for float32, but for narrow weights it would be a second rounding.
ir::Module fold_batch_norms(const ir::Module& module,
                            const std::function<bool(const ir::Node&)>& may_fold);

}  // namespace minitvm::precision
