#pragma once

#include <functional>
#include <map>
#include <string>

#include "jobs/tune/model.h"
#include "jobs/tune/race.h"

namespace minitvm::tuning {

using Log = std::function<void(const std::string&)>;

struct Verdict {
  /// What later compiles should use. They were never slower than the untuned model.
  Schedules winners;
  /// Whether they proved faster than the recorded ones.
  bool is_new = false;
  double seconds_before = 0;
  double seconds_after = 0;
  /// Each winner's time in the model over the default's, by its kernel's key.
  std::map<std::string, double> ratios;
};

/// How builds are timed, unless a test gives times of its own.
struct Races {
  std::function<decltype(race)> whole = race;
  std::function<decltype(race_kernels)> by_kernel = race_kernels;
};

/// Gives each kernel the default, recorded or found schedule that is fastest inside the model, and
/// then checks and times the whole against the untuned model and against the recorded one.
Verdict confirm(Model& model, const Schedules& recorded, const Schedules& found,
                double race_seconds, const Log& log, const Races& races = {});

/// How long that may take.
double seconds_to_confirm(const Model& model, bool has_recorded, double race_seconds);

}  // namespace minitvm::tuning
