#pragma once

#include <minitvm/tensor.h>

namespace minitvm::training {

/// A copy of a float tensor times a number, in float32 unless it is float64.
Tensor scaled(const Tensor& tensor, double factor);

}  // namespace minitvm::training
