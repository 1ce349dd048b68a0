#pragma once

#include <minitvm/mixed_training.h>

namespace minitvm::training {

/// Makes a mixed-precision trainer, or a plain one if the config leaves everything in float32.
Trainer make_trainer(const Graph& model, const TrainOptions& options,
                     const precision::PrecisionConfig& config,
                     const precision::MixedTrainingOptions& mixed);

/// A batch with the types and shapes that `fit` would start with.
NamedTensors example_batch(const Trainer& trainer, const Data& data, const FitOptions& options);

}  // namespace minitvm::training
