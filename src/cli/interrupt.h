#pragma once

#include <csignal>

namespace minitvm::cli {

/// From now on, Ctrl-C and SIGTERM remove unfinished files and the progress bar before they end the
/// process. The main thread must call it.
void clean_up_on_signals();

/// While one exists, Ctrl-C only makes a note, so that a long job can stop where it suits it. A
/// second Ctrl-C ends the process as usual.
class InterruptGuard {
 public:
  InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard();

  static bool was_interrupted();

 private:
  struct sigaction previous_{};
};

}  // namespace minitvm::cli
