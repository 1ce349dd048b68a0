#pragma once

#include <minitvm/quantization.h>

#include <string_view>

namespace minitvm::quantize {

// Each throws Error for what it does not take.

precision::QuantizationMode parse_mode(std::string_view name);
precision::Calibration parse_calibration(std::string_view name);
DataType parse_type(std::string_view name);

void expect_valid(const precision::QuantizationConfig& config);

}  // namespace minitvm::quantize
