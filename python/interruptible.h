#pragma once

#include <nanobind/nanobind.h>

#include "report/progress_bar.h"
#include "support/base/stopwatch.h"

namespace minitvm::python {

/// Makes a progress bar that appears only if the work lasts over a second.
inline report::ProgressBar delayed_bar(bool wanted = true) {
  return report::ProgressBar(wanted, std::chrono::seconds(1));
}

/// While one exists the GIL is released, and long work shows its progress and stops at Ctrl-C.
class Interruptible {
 public:
  explicit Interruptible(bool shows = true) : bar_(delayed_bar(shows)) {}

 private:
  void on_progress(std::string_view activity, double done) {
    constexpr double kSecondsBetweenChecks = 0.05;
    bar_.update(done, activity);
    if (since_check_.seconds() < kSecondsBetweenChecks) return;
    since_check_ = {};
    const nanobind::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  nanobind::gil_scoped_release released_;
  report::ProgressBar bar_;
  Stopwatch since_check_;
  ProgressListener listener_{std::bind_front(&Interruptible::on_progress, this)};
};

}  // namespace minitvm::python
