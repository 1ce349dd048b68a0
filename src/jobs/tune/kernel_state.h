#pragma once

#include <minitvm/kernel.h>

#include "backend/ir/kernel.h"
#include "support/base/handle.h"

namespace minitvm::autoschedule {

struct Kernel::State {
  std::string name;
  kernel::Kernel kernel;
  /// The elements of each Constant parameter, by its name.
  NamedTensors constants;
  std::vector<std::string> sources;
};

}  // namespace minitvm::autoschedule
