// Telling an attention mask that an exporter stored as a weight from weights that were learnt.

#pragma once

#include <minitvm/tensor.h>

#include "support/base/scalar.h"

namespace minitvm::quantize {

void for_each_number(const Tensor& tensor, const auto& visit) {
  if (tensor.dtype() == DataType::Float32) {
    for (const float x : tensor.values<float>()) visit(x);
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) visit(element(tensor, i).to_double());
  }
}

/// The element that is furthest from 0.
double extreme_of(const Tensor& tensor);

/// Whether some elements are not finite, or are large, of one sign and far beyond all the others,
/// as where -10000 shuts positions out of a softmax.
bool holds_mask(const Tensor& tensor);

}  // namespace minitvm::quantize
