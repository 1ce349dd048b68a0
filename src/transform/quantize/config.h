#pragma once

#include <minitvm/quantization.h>

#include <string>

namespace minitvm::quantize {

/// Whether activations have scales that are fixed by calibration.
inline bool is_static(const precision::QuantizationConfig& config) {
  return config.mode == precision::QuantizationMode::Static ||
         config.mode == precision::QuantizationMode::Qat;
}

inline void report_progress(const precision::QuantizationConfig& config,
                            const std::string& activity, size_t done = 0, size_t total = 1) {
  if (config.progress && total > 0)
    config.progress(activity, static_cast<double>(done) / static_cast<double>(total));
}

}  // namespace minitvm::quantize
