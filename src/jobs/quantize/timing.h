#pragma once

// How long each layer takes, as floats and as integers.

#include <cmath>

#include "jobs/quantize/layers.h"

namespace minitvm::quantize {

/// In seconds: of a whole run, and of the kernels that compute each node.
struct Times {
  double whole = INFINITY;
  std::map<std::string, double> nodes;
};

struct Timing {
  Times before;
  Times after;

  /// How many times as long a node takes after, if it is slower by more than a clock can be off.
  std::optional<double> slowdown(const std::string& node) const;
};

/// The two take turns, and each keeps its best. A kernel's time is shared among the network's
/// layers that it computes.
Timing race(const Network& network, const Executable& before, const Executable& after,
            const NamedTensors& inputs);

}  // namespace minitvm::quantize
