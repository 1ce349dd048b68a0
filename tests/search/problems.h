#pragma once

#include <minitvm/search_algorithms.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::autoschedule {

/// `slots` ordered choices of `count` values.
std::vector<Choice> ordered(int slots, int64_t count);

/// A problem made of functions, with a clock of its own, that notes what it is asked.
struct Synthetic : SearchProblem {
  std::vector<Choice> space;
  /// By default, a bowl whose bottom is 1 ms at 2, 2, 2...
  std::function<double(const Point&)> cost;
  /// Used instead of `cost`.
  std::function<Measurement(const Point&)> outcome;
  std::function<double(const Point&)> guess;
  /// Gives the same point for all that stand for one candidate.
  std::function<Point(Point)> canonical = [](Point point) { return point; };
  int64_t batch = 1;
  double seconds_per_timing = 0.04;
  std::optional<Point> start;
  std::vector<Point> wanted;
  std::vector<Point> records;
  std::vector<Trial> earlier;

  mutable double now = 0;
  mutable int64_t estimates = 0;
  mutable int64_t identities = 0;
  std::vector<std::vector<Point>> calls;
  std::vector<double> compile_limits;
  std::vector<std::string> log;

  explicit Synthetic(std::vector<Choice> choices);

  /// Limits that use this problem's clock and log.
  SearchLimits limits(int64_t trials, double seconds = 1e6);
  /// The calls, one after another.
  std::vector<Point> timed() const;
  /// The lines of the log that begin so.
  std::vector<std::string> logged(const std::string& beginning) const;

  std::vector<Choice> choices() const override { return space; }
  std::vector<Measurement> measure(const std::vector<Point>& points) override;
  int64_t batch_size() const override { return batch; }
  std::string identity(const Point& point) const override;
  double estimate(const Point& point) const override;
  void limit_compile_time(double seconds) override { compile_limits.push_back(seconds); }
  std::optional<Point> default_point() const override { return start; }
  std::vector<Point> seeds() const override { return wanted; }
  std::vector<Point> stored() const override { return records; }
  std::vector<Trial> earlier_trials() const override { return earlier; }
};

/// Like a kernel's schedules: tiles that trade off against each other and are illegal if too large,
/// choices that matter only under a flag, noise with outliers, a rough estimate, and a default
/// point that is 10 to 40% slower than the best.
struct KernelLike : Synthetic {
  /// The time of the best point. `cost` is free of noise.
  double best_seconds = 0;

  /// With a `model_error` of 1, the estimate is about as wrong as it is right.
  explicit KernelLike(uint64_t seed, double model_error = 0.5);
};

/// The points of a search's history.
std::vector<Point> tried(const SearchStats& stats);

}  // namespace minitvm::autoschedule
