#pragma once

#include <minitvm/mixed_training.h>

#include <map>
#include <string>

#include "support/base/option.h"

namespace minitvm {

OptionTable options_of(TrainOptions& o);
OptionTable options_of(FitOptions& o);
/// The rows of FitOptions that say how pixels are normalised. Other jobs read images too.
OptionTable image_options(FitOptions& o);

namespace precision {
OptionTable options_of(LossScalerOptions& o);
OptionTable options_of(MixedTrainingOptions& o);
}  // namespace precision

}  // namespace minitvm

namespace minitvm::training {

/// Each of these throws an Error that names an option which is out of range or contradicts another.
void validate(const TrainOptions& options);
void validate(const FitOptions& options);
void validate(const precision::LossScalerOptions& options);

double weight_decay_of(const TrainOptions& options);

/// Returns the factor by which the schedule scales the learning rate after this many updates.
double lr_factor(const TrainOptions& options, int64_t updates);

/// The settings, by name, on which two runs must agree to give the same weights. Checkpoints store
/// it.
using Identity = std::map<std::string, std::string>;

Identity identity_of(const TrainOptions& options);
Identity identity_of(const precision::LossScalerOptions& options);

}  // namespace minitvm::training
