#pragma once

#include "jobs/quantize/samples.h"
#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// Runs the float model once or twice over the samples. Memory does not grow with their number.
Activations calibrate(const Network& network, const Samples& samples,
                      const QuantizationConfig& config);

}  // namespace minitvm::quantize
