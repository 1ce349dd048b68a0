#pragma once

#include "transform/precision/plan.h"

namespace minitvm::precision {

/// Widens the nodes of a plan that overflow or lose accuracy on the config's samples, and then as
/// few more as it takes to bring the outputs within its tolerance. Hinted nodes stay as they are.
Plan measured(const ir::Module& module, const Hazards& hazards, Plan plan,
              const PrecisionConfig& config);

}  // namespace minitvm::precision
