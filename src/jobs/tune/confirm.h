#pragma once

// A schedule that is fastest on its own may be slower inside the model, where the caches hold other
// data. So the search's results are only candidates. They are recorded once whole builds of the
// model have shown that they are right and faster.

#include <functional>
#include <map>
#include <string>

#include "jobs/tune/interleaved_timing.h"
#include "jobs/tune/model.h"

namespace minitvm::tuning {

using Log = std::function<void(const std::string&)>;

struct Confirmation {
  /// The schedules that later compiles should use. The model was not slower with them than untuned.
  Schedules winners;
  /// Whether the winners proved faster than the schedules that were already recorded.
  bool is_new = false;
  double seconds_before = 0;
  double seconds_after = 0;
  /// Each winner's time inside the model, divided by the default schedule's. The keys are the
  /// kernels' keys.
  std::map<std::string, double> ratios;
};

/// How builds are timed, unless a test gives times of its own.
struct Timers {
  std::function<decltype(time_interleaved)> whole = time_interleaved;
  std::function<decltype(profile_interleaved)> by_kernel = profile_interleaved;
};

/// Gives each kernel the default, recorded or found schedule that is fastest inside the model, and
/// then checks and times the whole against the untuned model and against the recorded one.
Confirmation confirm(Model& model, const Schedules& recorded, const Schedules& found,
                     double timing_seconds, const Log& log, const Timers& timers = {});

/// An estimate of how long `confirm` takes.
double seconds_to_confirm(const Model& model, bool has_recorded, double timing_seconds);

}  // namespace minitvm::tuning
