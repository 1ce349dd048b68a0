#pragma once

#include "jobs/measured/layers.h"

namespace minitvm::precision {

/// Estimates, for each layer and each arithmetic that it can have, the square of the error that it
/// would cause in the outputs if all other layers were float32.
std::vector<std::map<Arithmetic, double>> damage_of(const Layers& layers, const Runs& runs);

}  // namespace minitvm::precision
