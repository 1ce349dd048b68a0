#pragma once

#include "graph/nn/array.h"
#include "transform/batching/batch.h"

namespace minitvm::batching {

/// Applies an operation on tensors to operands of which at least one is batched. The result has the
/// batch as its first axis.
nn::Array batch_primitive(ir::Builder& builder, const ir::Op& op, const Batch& operands,
                          const Dim& size);

/// Reshapes a value with one element for each example, to broadcast against a batched one.
nn::Array per_example(const nn::Array& vector, const nn::Array& like);

}  // namespace minitvm::batching
