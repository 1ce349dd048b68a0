#pragma once

#include <minitvm/mixed_training.h>

#include <map>
#include <string>
#include <string_view>

namespace minitvm::training {

/// Each throws Error, naming the option, unless all make sense.
void validate(const TrainOptions& options);
void validate(const FitOptions& options);
void validate(const precision::LossScalerOptions& options);
void validate(const precision::MixedTrainingOptions& options);

/// These throw Error, listing the names.
Optimizer parse_optimizer(std::string_view name);
LrSchedule parse_schedule(std::string_view name);

double weight_decay_of(const TrainOptions& options);

/// The share of the learning rate that is used after this many updates.
double lr_factor(const TrainOptions& options, int64_t updates);

/// What two runs must agree on to give the same weights, by name.
using Identity = std::map<std::string, std::string>;

Identity identity_of(const TrainOptions& options);
Identity identity_of(const precision::LossScalerOptions& options);

}  // namespace minitvm::training
