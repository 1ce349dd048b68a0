#pragma once

#include <functional>

#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// Passes each batch of samples to `visit`, and reports its progress as that of the activity.
using Batches = std::function<void(const std::string& activity,
                                   const std::function<void(const NamedTensors&)>& visit)>;

/// Runs the float model once or twice over the samples. Memory does not grow with their number.
Activations calibrate(const Network& network, const Batches& batches,
                      const QuantizationConfig& config);

}  // namespace minitvm::quantize
