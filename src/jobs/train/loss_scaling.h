#pragma once

// The rules of dynamic loss scaling and of gradient clipping. They are written as graphs, so that a
// compiled training step can include them. LossScaler and AutoMixedPrecision evaluate the same
// graphs on the host.

#include <minitvm/mixed_training.h>

#include "graph/nn/array.h"

namespace minitvm::training {

nn::Array is_finite(const nn::Array& x);

/// Advances a float32 scale, and the int64 count of good steps since it last changed, by one step.
/// A step is good if nothing overflowed in it.
void update_loss_scale(const precision::LossScalerOptions& options, const nn::Array& is_good,
                       nn::Array& scale, nn::Array& good_steps);

/// The factor, at most 1, that brings gradients with this float64 norm within the limit.
nn::Array clip_factor(const nn::Array& norm, double limit);

}  // namespace minitvm::training
