#pragma once

#include "transform/batching/batch.h"

namespace minitvm::batching {

/// Builds the body for one example, as a function that uses the builder's values as a region would.
/// The calls and the composites that a batch reaches are inlined, unless they are recursive or keep
/// their tags.
ir::Function trace_example(ir::Builder& builder, const Library& library, const Batch& operands,
                           const ir::Builder::Body& body);

ir::Values batched_params(const ir::Function& example, const Batch& operands);

}  // namespace minitvm::batching
