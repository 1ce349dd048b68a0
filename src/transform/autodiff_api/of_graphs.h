#pragma once

#include <minitvm/autodiff.h>

#include <functional>

#include "graph/ir/ir.h"

namespace minitvm::autodiff {

enum class Mode : uint8_t { Gradient, Vjp, Jvp, Hvp, Jacobian, Hessian };

using Derivative = std::function<ir::Module(const ir::Module&)>;

/// A model and the transformation that differentiates it. They are kept apart so that a caller can
/// put checkpoints into the model first.
struct GraphDerivative {
  ir::Module model;
  Derivative derive;
};

/// Throws Error if the options name an input or an output that cannot be differentiated.
GraphDerivative derivative_of(const Graph& graph, const GradientOptions& options, Mode mode);

}  // namespace minitvm::autodiff
