#pragma once

#include <minitvm/tensor.h>

namespace minitvm {

/// Returns a tensor with elements of its own. A plain copy of a Tensor shares them.
Tensor copy_of(const Tensor& tensor);

/// Returns the tensor's type and shape, such as "float32[1, 10]".
std::string type_text(const Tensor& tensor);

}  // namespace minitvm
