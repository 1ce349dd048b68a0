#pragma once

#include <minitvm/tensor.h>

namespace minitvm {

/// With elements of its own.
Tensor copy_of(const Tensor& tensor);

/// Such as "float32[1, 10]".
std::string type_text(const Tensor& tensor);

}  // namespace minitvm
