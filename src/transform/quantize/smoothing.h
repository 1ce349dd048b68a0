// Smoothing, as in SmoothQuant. A few channels of a transformer's activations are far larger than
// the rest, and one scale for all would leave the rest few steps. Dividing those channels, and
// multiplying the weights that read them, keeps the product and shares the spread between the two.

#pragma once

#include "transform/quantize/channels.h"

namespace minitvm::quantize {

/// What to divide each channel of an activation by. It is empty unless smoothing is asked for, or
/// saves a good part of the rounding noise.
std::vector<float> smoothing_factors(const std::vector<Layer>& readers, const Channels& channels,
                                     const QuantizationConfig& config);

}  // namespace minitvm::quantize
