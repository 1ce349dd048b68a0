#pragma once

#include <minitvm/quantization.h>

#include "transform/quantize/config.h"

namespace minitvm::quantize {

// Each of these throws an Error that says what is wrong.

void expect_valid(const precision::QuantizationConfig& config);
void expect_byte_type(DataType dtype);

/// Whether labels affect the quantized model. If not, they serve only for the accuracy in the
/// report.
inline bool relies_on_labels(const precision::QuantizationConfig& config) {
  return config.max_drop || config.mode == precision::QuantizationMode::Qat;
}

}  // namespace minitvm::quantize
