#pragma once

#include <nanobind/nanobind.h>

#include "base/stopwatch.h"
#include "workflow/progress_bar.h"

namespace minitvm::python {

/// A bar for work that may well be over at once.
inline workflow::ProgressBar late_bar(bool wanted = true) {
  return workflow::ProgressBar(wanted, std::chrono::seconds(1));
}

/// While one exists the GIL is released, and long work shows its progress and stops at Ctrl-C.
class Watched {
 public:
  explicit Watched(bool shows = true) : bar_(late_bar(shows)) {}

 private:
  void hear(std::string_view activity, double done) {
    constexpr double kSecondsBetweenChecks = 0.05;
    bar_.update(done, activity);
    if (since_check_.seconds() < kSecondsBetweenChecks) return;
    since_check_ = {};
    const nanobind::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  nanobind::gil_scoped_release released_;
  workflow::ProgressBar bar_;
  Stopwatch since_check_;
  Watcher watcher_{std::bind_front(&Watched::hear, this)};
};

}  // namespace minitvm::python
