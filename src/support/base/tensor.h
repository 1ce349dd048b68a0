#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

namespace minitvm {

/// Returns a tensor with elements of its own. A plain copy of a Tensor shares them.
Tensor copy_of(const Tensor& tensor);

/// Whether both are matrices, and one has the other's bits with rows for columns.
bool is_transpose_of(const Tensor& a, const Tensor& b);

/// Returns the tensor's type and shape, such as "float32[1, 10]".
std::string type_text(const Tensor& tensor);
/// Returns text such as "float32[batch, 10]".
std::string type_text(const TensorInfo& info);

}  // namespace minitvm
