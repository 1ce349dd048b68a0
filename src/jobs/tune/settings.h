#pragma once

#include <minitvm/tune.h>

#include <memory>

namespace minitvm::tuning {

/// The algorithm and the settings that TuneOptions gives as text.
struct Settings {
  std::shared_ptr<autoschedule::SearchAlgorithm> algorithm;
  int64_t repeats = autoschedule::MeasureOptions().repeats;
};

/// Throws Error, naming the option, if one makes no sense.
Settings settings_of(const TuneOptions& options);

}  // namespace minitvm::tuning
