#pragma once

#include <minitvm/tune.h>

#include <memory>

namespace minitvm::tuning {

/// What the text in TuneOptions stands for.
struct Settings {
  std::shared_ptr<autoschedule::SearchAlgorithm> algorithm;
  int64_t repeats = autoschedule::MeasureOptions().repeats;
};

/// Throws Error, naming the option, if one makes no sense.
Settings settings_of(const TuneOptions& options);

}  // namespace minitvm::tuning
