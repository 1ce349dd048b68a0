#pragma once

#include <minitvm/tensor.h>

namespace minitvm {

/// With elements of its own.
Tensor copy_of(const Tensor& tensor);

}  // namespace minitvm
