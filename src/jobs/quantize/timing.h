// This measures how long each layer takes in floats and in integers.

#pragma once

#include <minitvm/executable.h>

#include <cmath>
#include <map>

#include "transform/quantize/network.h"

namespace minitvm::quantize {

/// The seconds that a whole run takes, and that the kernels of each node take.
struct Times {
  double whole = INFINITY;
  std::map<std::string, double> nodes;
};

struct Timing {
  Times before;
  Times after;

  /// The factor by which quantizing has slowed a node, if the difference is more than timing noise.
  std::optional<double> slowdown(const std::string& node) const;
};

/// Times the two models in turns, and keeps the best times of each. A kernel's time is shared among
/// the network's layers that it computes.
Timing compare_times(const Network& network, const Executable& before, const Executable& after,
                     const NamedTensors& inputs);

}  // namespace minitvm::quantize
