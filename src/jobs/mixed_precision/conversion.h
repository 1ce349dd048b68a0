#pragma once

#include <minitvm/precision.h>

#include "transform/precision/plan.h"

namespace minitvm::precision {

/// A model, with its batch norms folded, and the float type that each of its nodes is to have.
struct Conversion {
  Conversion(const Graph& graph, const PrecisionConfig& config);

  ir::Module module;
  Hazards hazards;
  Plan plan;
};

/// Converts a model to float16 or bfloat16 where the config allows. The config must be valid, and
/// its policy must not be int8.
Graph narrow_floats(const Graph& graph, const PrecisionConfig& config);

}  // namespace minitvm::precision
