#pragma once

#include <minitvm/tensor.h>

namespace minitvm {

/// Returns a copy of the tensor with each element cast as Scalar::cast does.
Tensor converted(const Tensor& tensor, DataType dtype);

}  // namespace minitvm
