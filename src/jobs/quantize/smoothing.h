#pragma once

#include "jobs/quantize/channels.h"

namespace minitvm::quantize {

/// Shares the spread among an activation's channels between it and the matrices that read it. Gives
/// what each channel is divided by, or nothing unless that saves a good part of the noise.
std::vector<float> smoothing_factors(const Network& network, const std::vector<Layer>& readers,
                                     const Channels& channels, const QuantizationConfig& config);

}  // namespace minitvm::quantize
