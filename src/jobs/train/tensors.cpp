#include "jobs/train/tensors.h"
#include "support/base/conversion.h"

#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"

namespace minitvm::training {

Tensor scaled(const Tensor& tensor, double factor) {
  if (!is_float(tensor.dtype())) fail("cannot scale {}, only floats", name_of(tensor.dtype()));
  Tensor copy = converted(tensor, widened(tensor.dtype()));
  if (copy.dtype() == DataType::Float64) {
    for (double& value : copy.values<double>()) value *= factor;
  } else {
    for (float& value : copy.values<float>()) value = static_cast<float>(value * factor);
  }
  return copy;
}

}  // namespace minitvm::training
