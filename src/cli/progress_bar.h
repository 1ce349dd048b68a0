#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace minitvm::cli {

/// One line on standard error that is drawn again in place, and wiped at the end. It shows only on
/// a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(bool wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// `done` is from 0 to 1. It is cheap enough to call at every step.
  void update(double done, std::string_view status);
  /// Writes a line that stays, above the bar. It does so off a terminal too.
  void print(std::string_view line);
  void clear();

 private:
  bool visible_;
  std::string drawn_;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace minitvm::cli
