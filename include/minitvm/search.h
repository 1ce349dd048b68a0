#pragma once

// Search over a vector of choices. Nothing here knows about the compiler.

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::autoschedule {

/// One slot of a point. Its values are 0 to count - 1.
struct Choice {
  enum class Kind : uint8_t {
    Ordered,      // neighbouring values behave alike, as split factors do
    Flag,         // off or on
    Enumeration,  // the values have no order
  };

  std::string name;
  Kind kind = Kind::Ordered;
  int64_t count = 1;
};

/// A value for each choice.
using Point = std::vector<int64_t>;

struct Measurement {
  enum class Status : uint8_t {
    Valid,
    Refused,        // the schedule is illegal
    CompileFailed,  // or took too long to compile
    Crashed,
    TimedOut,  // stopped, being much slower than the best so far
    WrongResult,
  };

  Status status = Status::Valid;
  /// The time of one run. It is infinite unless the candidate is valid.
  double seconds = std::numeric_limits<double>::infinity();
  /// The reason why the candidate is not valid.
  std::string cause;
  double compile_seconds = 0;

  bool is_valid() const { return status == Status::Valid; }
};

/// Returns the status in words, such as "wrong result".
std::string to_string(Measurement::Status status);

struct Trial {
  Point point;
  Measurement measurement;
  /// The time of the measurement, in seconds from the start of the search.
  double at = 0;
};

/// What an algorithm searches. Only the first two methods are needed.
class SearchProblem {
 public:
  virtual ~SearchProblem() = default;

  virtual std::vector<Choice> choices() const = 0;
  /// Times the points side by side, whether or not they have been timed before.
  virtual std::vector<Measurement> measure(const std::vector<Point>& points) = 0;

  /// How many points it pays to measure at once.
  virtual int64_t batch_size() const { return 1; }
  /// Points that stand for the same candidate give the same text.
  virtual std::string identity(const Point& point) const;
  /// Returns a cost model's estimate in seconds, which may be rough. It is infinite if the point is
  /// illegal.
  virtual double estimate(const Point& /*point*/) const { return 1; }
  virtual void limit_compile_time(double /*seconds*/) {}

  /// Returns the point that would be used without a search.
  virtual std::optional<Point> default_point() const { return std::nullopt; }
  /// Points that the user wants tried.
  virtual std::vector<Point> seeds() const { return {}; }
  /// The best stored records, of this problem and of similar ones, the most promising first.
  virtual std::vector<Point> stored() const { return {}; }
  /// Returns the trials of earlier searches of the same problem, which are not measured again.
  virtual std::vector<Trial> earlier_trials() const { return {}; }
};

struct SearchLimits {
  int64_t trials = 1000;
  double seconds = 30 * 60;
  /// This is called between measurements, and the search ends once it returns true.
  std::function<bool()> should_stop;
  std::function<void(const Trial&)> on_trial;
  /// This receives the algorithm's progress, a line at a time.
  std::function<void(const std::string&)> log;
  /// If it is set, this replaces the wall clock. It returns seconds from any origin.
  std::function<double()> clock;
};

struct SearchStats {
  std::string algorithm;
  int64_t trials = 0;
  int64_t valid_trials = 0;
  /// The number of times that known points were timed again. These timings are not trials.
  int64_t retimings = 0;
  /// There is no best trial if no candidate was valid.
  std::optional<Trial> best;
  /// This search's trials, in order.
  std::vector<Trial> history;
  double seconds = 0;
};

}  // namespace minitvm::autoschedule
