#pragma once

#include <minitvm/quantization.h>

#include <string_view>

namespace minitvm::quantize {

// Each throws Error for what it does not take.

precision::QuantizationMode parse_mode(std::string_view name);
precision::Calibration parse_calibration(std::string_view name);
DataType parse_type(std::string_view name);

void expect_valid(const precision::QuantizationConfig& config);
void expect_byte_type(DataType dtype);

inline void report_progress(const precision::QuantizationConfig& config,
                            const std::string& activity, size_t done = 0, size_t total = 1) {
  if (config.progress && total > 0)
    config.progress(activity, static_cast<double>(done) / static_cast<double>(total));
}

/// Otherwise labels serve only for the accuracy in the report.
inline bool relies_on_labels(const precision::QuantizationConfig& config) {
  return config.max_drop || config.mode == precision::QuantizationMode::Qat;
}

inline bool is_static(const precision::QuantizationConfig& config) {
  return config.mode == precision::QuantizationMode::Static ||
         config.mode == precision::QuantizationMode::Qat;
}

}  // namespace minitvm::quantize
