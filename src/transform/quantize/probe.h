#pragma once

#include <vector>

#include "transform/quantize/network.h"

namespace minitvm::quantize {

/// An activation that calibration looks at.
struct Observed {
  ir::Value value;
  /// A layer that reads it. It is then seen by that layer's channels, each time that the layer
  /// runs. Without a layer, it is seen each time that it is computed.
  const Layer* layer = nullptr;
  /// Without a layer, it has this many channels. If there are several, they lie along axis 1.
  int64_t channels = 1;
};

/// The float model, with a further output for each observed activation: a matrix of all the
/// values that it had in a run, with a column for each channel.
ir::Module probed(const Network& network, const std::vector<Observed>& observed);

}  // namespace minitvm::quantize
