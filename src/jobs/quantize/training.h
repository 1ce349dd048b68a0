#pragma once

#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// Runs quantization-aware training. It trains the weights on some samples with the rounding in
/// place, and gives the model that the plan makes of them.
Graph trained_model(const Rounding& rounding, const precision::Plan& plan, const Data& data,
                    const Ints& samples);

}  // namespace minitvm::quantize
