// This is the smoothing of SmoothQuant. A few channels of a transformer's activations are far
// larger than the rest, and one scale for all would leave the rest few steps. Dividing those
// channels, and multiplying the weights that read them, keeps the product and shares the spread
// between the two. A depthwise convolution gains most, since its weights have a scale for each
// channel anyway.

#pragma once

#include "transform/quantize/channels.h"

namespace minitvm::quantize {

/// The factor by which to divide each channel of an activation. The result is empty unless the
/// config asks for smoothing, or smoothing removes a good part of the rounding noise.
std::vector<float> smoothing_factors(const std::vector<Layer>& readers, const Channels& channels,
                                     const QuantizationConfig& config);

}  // namespace minitvm::quantize
