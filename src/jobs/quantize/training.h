#pragma once

// Quantization-aware training: into a model that a trainer can train, and back.

#include "jobs/quantize/plan.h"

namespace minitvm::quantize {

/// The weights stay float, and gradients pass straight through the rounding.
Graph trainable_model(const Plan& plan, const Chosen& chosen);
/// Stores as integers the weights that a model quantizes.
edit::Model with_integer_weights(const Graph& graph);

/// Both, with training on some samples between them.
edit::Model trained_model(const Plan& plan, const Chosen& chosen, const Data& data,
                          const Ints& samples);

}  // namespace minitvm::quantize
