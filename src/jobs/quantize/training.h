#pragma once

#include "transform/quantize/rounding.h"

namespace minitvm::quantize {

/// Quantization-aware training: the model that the plan gives, after its weights have been trained
/// on some samples with the rounding in place.
Graph trained_model(const Rounding& rounding, const precision::Plan& plan, const Data& data,
                    const Ints& samples);

}  // namespace minitvm::quantize
