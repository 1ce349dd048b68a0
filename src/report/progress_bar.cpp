#include "report/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <tuple>

namespace minitvm::report {
namespace {

constexpr std::string_view kWipe = "\r\x1b[K";
constexpr std::chrono::milliseconds kFrame{100};
constexpr int kCells = 20;

std::atomic<bool> is_showing = false;

bool is_terminal() {
  const char* name = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (name == nullptr || std::string_view(name) != "dumb");
}

size_t columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(bool wanted, std::chrono::milliseconds delay)
    : visible_(wanted && is_terminal()), first_frame_(std::chrono::steady_clock::now() + delay) {}

void ProgressBar::update(double done, std::string_view status) {
  const auto now = std::chrono::steady_clock::now();
  // The start or end of an activity is always drawn, since no update may follow for a while.
  const bool is_news = (done <= 0 || done >= 1) && status != status_;
  if (!visible_ || now < first_frame_ || (now < next_frame_ && !is_news)) return;
  status_ = status;
  const int percent = done > 0 ? static_cast<int>(100 * std::min(done, 1.0)) : 0;
  drawn_ = fmt::format("[{:<{}}] {:3}%  {}", std::string(percent * kCells / 100, '='), kCells,
                       percent, status);
  // A line that wraps or breaks could not be wiped.
  drawn_.resize(std::min(drawn_.size(), columns() - 1));
  std::ranges::replace_if(drawn_, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  next_frame_ = now + kFrame;
  is_showing = true;
  std::cerr << fmt::format("{}{}", kWipe, drawn_);
}

ProgressListener ProgressBar::watch() {
  return ProgressListener(
      [this](std::string_view activity, double done) { update(done, activity); });
}

void ProgressBar::print(std::string_view line) {
  std::cerr << fmt::format("{}{}\n{}", drawn_.empty() ? "" : kWipe, line, drawn_);
}

void ProgressBar::clear() {
  if (!drawn_.empty()) std::cerr << kWipe;
  drawn_.clear();
  is_showing = false;
}

void ProgressBar::wipe_from_handler() {
  if (is_showing) std::ignore = write(STDERR_FILENO, kWipe.data(), kWipe.size());
}

}  // namespace minitvm::report
