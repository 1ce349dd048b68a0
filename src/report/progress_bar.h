#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "support/base/progress.h"

namespace minitvm::report {

/// One line on standard error that is drawn again in place, and wiped at the end. It shows only on
/// a terminal.
class ProgressBar {
 public:
  /// Work that ends within `delay` shows nothing.
  explicit ProgressBar(bool wanted, std::chrono::milliseconds delay = {});
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// `done` is from 0 to 1. It is cheap enough to call at every step.
  void update(double done, std::string_view status);
  /// While the result exists, the bar follows this thread's long work.
  ProgressListener watch();
  /// Writes a line that stays, above the bar. It does so off a terminal too.
  void print(std::string_view line);
  void clear();

  /// Clears whichever bar is showing. A signal handler may call it.
  static void wipe_from_handler();

 private:
  bool visible_;
  std::string drawn_;
  std::string status_;
  std::chrono::steady_clock::time_point first_frame_;
  std::chrono::steady_clock::time_point next_frame_;
};

}  // namespace minitvm::report
