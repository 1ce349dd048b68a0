#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace minitvm::cli {
namespace {

constexpr std::string_view kWipe = "\r\x1b[K";
constexpr std::chrono::milliseconds kFrame{100};
constexpr int kCells = 20;

bool is_terminal() {
  const char* name = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (name == nullptr || std::string_view(name) != "dumb");
}

size_t columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(bool wanted) : visible_(wanted && is_terminal()) {}

void ProgressBar::update(double done, std::string_view status) {
  const auto now = std::chrono::steady_clock::now();
  if (!visible_ || (!drawn_.empty() && done < 1 && now - drawn_at_ < kFrame)) return;
  const int percent = done > 0 ? static_cast<int>(100 * std::min(done, 1.0)) : 0;
  drawn_ = fmt::format("[{:<{}}] {:3}%  {}", std::string(percent * kCells / 100, '='), kCells,
                       percent, status);
  // A line that wraps or breaks could not be wiped.
  drawn_.resize(std::min(drawn_.size(), columns() - 1));
  std::ranges::replace_if(drawn_, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  drawn_at_ = now;
  std::cerr << fmt::format("{}{}", kWipe, drawn_);
}

void ProgressBar::print(std::string_view line) {
  std::cerr << fmt::format("{}{}\n{}", drawn_.empty() ? "" : kWipe, line, drawn_);
}

void ProgressBar::clear() {
  if (!drawn_.empty()) std::cerr << kWipe;
  drawn_.clear();
}

}  // namespace minitvm::cli
