#pragma once

#include "jobs/quantize/layers.h"
#include "jobs/quantize/ranges.h"
#include "jobs/quantize/samples.h"

namespace minitvm::quantize {

/// What the data says of the activations, by name.
struct Activations {
  /// Of static quantization, after smoothing.
  std::map<std::string, QuantizationParams> params;
  /// What each channel is divided by, and the weights that read it multiplied.
  std::map<std::string, std::vector<float>> smoothing;
  /// Of each channel of each layer's input, before smoothing.
  std::vector<std::vector<double>> means;
};

/// Runs the float model once or twice over the samples. Memory does not grow with their number.
Activations calibrate(const Network& network, const Samples& samples,
                      const QuantizationConfig& config);

}  // namespace minitvm::quantize
