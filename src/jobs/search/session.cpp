#include <minitvm/search_algorithms.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "jobs/search/points.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/stopwatch.h"

namespace minitvm::autoschedule {
namespace {

/// The time that a trial is assumed to take until one has been made.
constexpr double kGuessedTrialSeconds = 0.05;
/// A search ends once its algorithm has proposed this many known points in a row.
constexpr int64_t kMostRepeats = 2000;

/// In the final, the best candidate and the default point are timed side by side this often.
constexpr int64_t kFinalRounds = 3;

/// How many things of `each` seconds fit into `seconds`, up to `most`.
int64_t how_many_fit(double seconds, double each, int64_t most) {
  if (seconds <= 0 || most <= 0) return 0;
  const double count = seconds / each;
  return count >= static_cast<double>(most) ? most : static_cast<int64_t>(count);
}

Measurement checked_measurement(Measurement measurement) {
  if (!measurement.is_valid()) {
    measurement.seconds = kNoTime;
  } else if (!std::isfinite(measurement.seconds) || measurement.seconds < 0) {
    fail("a valid measurement cannot take {} seconds", measurement.seconds);
  }
  return measurement;
}

}  // namespace

struct SearchSession::State {
  SearchProblem& problem;
  SearchLimits limits;
  SearchRandom random;
  Stopwatch stopwatch;
  double start = now();

  Choices choices = problem.choices();
  int64_t batch_size = std::max<int64_t>(problem.batch_size(), 1);
  std::optional<Point> default_point = problem.default_point();
  Points seeds = problem.seeds();
  Points stored = problem.stored();

  std::vector<Trial> known;
  /// The timings of each known candidate, in rising order.
  std::vector<std::vector<double>> timings;
  /// These two give positions in `known`.
  std::unordered_map<std::string, size_t> by_identity;
  std::map<Point, size_t> by_point;
  std::map<Point, std::string> identities;
  std::map<Point, double> estimates;
  std::optional<Point> chosen;

  std::vector<Trial> history;
  int64_t retimings = 0;
  double retiming_seconds = 0;
  double setup_seconds = 0;
  int64_t reserved_trials = 0;
  int64_t reserved_retimings = 0;
  std::set<Point> proposed;
  /// How many known points have been proposed in a row.
  int64_t repeats = 0;
  bool stopped = false;
  bool is_final_to_come = default_point.has_value();

  double now() const { return limits.clock ? limits.clock() : stopwatch.seconds(); }
  double elapsed() const { return now() - start; }

  /// The average time of a trial, which includes the algorithm's own time.
  double seconds_per_trial() const {
    if (history.empty()) return kGuessedTrialSeconds;
    return (elapsed() - setup_seconds - retiming_seconds) / static_cast<double>(history.size());
  }

  double seconds_per_retiming() const {
    return retimings == 0 ? seconds_per_trial() : retiming_seconds / static_cast<double>(retimings);
  }

  double seconds_left() const {
    const double reserved = static_cast<double>(reserved_trials) * seconds_per_trial() +
                            static_cast<double>(reserved_retimings) * seconds_per_retiming();
    // Until a trial has shown what a timing takes, all the time is free.
    const double for_final =
        is_final_to_come && !history.empty() ? 2 * kFinalRounds * seconds_per_retiming() : 0;
    return limits.seconds - std::min(reserved, limits.seconds / 4) -
           std::min(for_final, limits.seconds / 8) - elapsed();
  }

  /// An algorithm need not try the default point, so the last trial is kept for it until it has.
  bool owes_default_a_trial() const {
    return is_final_to_come && limits.trials > 1 &&
           !by_identity.contains(identities.at(*default_point));
  }

  int64_t trials_left() const {
    const int64_t most = limits.trials - std::min(reserved_trials, limits.trials / 4) -
                         (owes_default_a_trial() ? 1 : 0) - std::ssize(history);
    const double seconds = seconds_left();
    double each = seconds_per_trial();
    if (history.empty()) each = std::min(each, seconds);  // a guess is no reason not to start
    return stopped ? 0 : how_many_fit(seconds, each, most);
  }

  bool is_stopped() {
    stopped = stopped || (limits.should_stop && limits.should_stop());
    return stopped;
  }

  void require_point(const Point& point, std::string_view what) const {
    if (is_point_of(choices, point)) return;
    const Ints counts = map_each(choices, [](const Choice& choice) { return choice.count; });
    fail("{} {} is not in the search space, whose choices have {} values", what,
         minitvm::to_string(point), minitvm::to_string(counts));
  }

  const std::string& identity(const Point& point) {
    if (const auto found = identities.find(point); found != identities.end()) return found->second;
    require_point(point, "the point");
    return identities.emplace(point, problem.identity(point)).first->second;
  }

  std::optional<size_t> place_of(const Point& point) {
    const auto found = by_identity.find(identity(point));
    if (found == by_identity.end()) return std::nullopt;
    by_point.emplace(point, found->second);
    return found->second;
  }

  void remember(const Trial& trial) {
    if (const std::optional<size_t> place = place_of(trial.point)) {
      add_timing(*place, trial.measurement);
      return;
    }
    by_identity.emplace(identity(trial.point), known.size());
    by_point.emplace(trial.point, known.size());
    known.push_back(trial);
    timings.emplace_back(trial.measurement.is_valid() ? 1 : 0, trial.measurement.seconds);
  }

  void add_timing(size_t place, const Measurement& again) {
    // A crash or a wrong result rules a candidate out for good, but running out of time may be bad
    // luck.
    const auto is_fault = [](const Measurement& measurement) {
      return measurement.status == Measurement::Status::Crashed ||
             measurement.status == Measurement::Status::WrongResult;
    };
    Measurement& measurement = known[place].measurement;
    if (is_fault(measurement)) return;
    if (is_fault(again) || !measurement.is_valid()) measurement = again;
    if (!again.is_valid()) return;
    std::vector<double>& times = timings[place];
    times.insert(std::ranges::upper_bound(times, again.seconds), again.seconds);
    measurement.seconds = times[(times.size() - 1) / 2];
  }

  std::vector<Measurement> ask(const Points& points) {
    const std::vector<Measurement> measurements = problem.measure(points);
    if (measurements.size() != points.size()) {
      fail("the search problem gave {} measurements for {} points", measurements.size(),
           points.size());
    }
    return map_each(measurements, checked_measurement);
  }

  void run_trials(const Points& points) {
    const std::vector<Measurement> measurements = ask(points);
    const size_t first = history.size();
    for (size_t i = 0; i < points.size(); ++i) {
      history.push_back({points[i], measurements[i], elapsed()});
      remember(history.back());
    }
    if (!limits.on_trial) return;
    for (size_t i = first; i < history.size(); ++i) limits.on_trial(history[i]);
  }

  /// One point for each candidate that is not known yet.
  Points unknown_among(const Points& points) {
    // If the budget can cover the whole space, a new point counts as progress even when it is the
    // same candidate as a known one.
    const bool can_cover = space_size(choices) <= limits.trials;
    Points unknown;
    std::set<std::string> taken;
    for (const Point& point : points) {
      const bool is_new_name = can_cover && proposed.insert(point).second;
      if (!place_of(point) && taken.insert(identity(point)).second) {
        unknown.push_back(point);
      } else {
        repeats = is_new_name ? 0 : repeats + 1;
      }
    }
    if (!unknown.empty()) repeats = 0;
    return unknown;
  }
};

SearchSession::SearchSession(SearchProblem& problem, const SearchLimits& limits, uint64_t seed)
    : state_(new State{problem, limits, SearchRandom(seed)}) {
  State& state = *state_;
  if (limits.trials < 0) fail("a search cannot be limited to {} trials", limits.trials);
  if (std::isnan(limits.seconds)) fail("a search's time limit must be a number");
  for (const Choice& choice : state.choices) {
    if (choice.count < 1) fail("the choice '{}' has no values", choice.name);
  }
  if (state.default_point) {
    state.require_point(*state.default_point, "the default point");
    state.identity(*state.default_point);
  }
  for (const Point& point : state.seeds) state.require_point(point, "the seed");
  std::erase_if(state.stored, [&](const Point& point) { return !is_point_of(choices(), point); });
  for (const Trial& trial : problem.earlier_trials()) {
    if (!is_point_of(choices(), trial.point)) continue;
    state.remember({trial.point, checked_measurement(trial.measurement), trial.at});
  }
  state.setup_seconds = state.elapsed();
}

SearchSession::~SearchSession() = default;

const Choices& SearchSession::choices() const { return state_->choices; }
int64_t SearchSession::batch_size() const { return state_->batch_size; }
const std::optional<Point>& SearchSession::default_point() const { return state_->default_point; }
const Points& SearchSession::seeds() const { return state_->seeds; }
const Points& SearchSession::stored() const { return state_->stored; }
const std::vector<Trial>& SearchSession::known() const { return state_->known; }
int64_t SearchSession::trials() const { return std::ssize(state_->history); }
int64_t SearchSession::trials_left() const { return state_->trials_left(); }
SearchRandom& SearchSession::random() { return state_->random; }

const std::string& SearchSession::identity(const Point& point) { return state_->identity(point); }

double SearchSession::estimate(const Point& point) {
  State& state = *state_;
  if (const auto found = state.estimates.find(point); found != state.estimates.end()) {
    return found->second;
  }
  state.require_point(point, "the point");
  const double seconds = state.problem.estimate(point);
  return state.estimates[point] = std::isnan(seconds) ? kNoTime : seconds;
}

void SearchSession::limit_compile_time(double seconds) {
  state_->problem.limit_compile_time(seconds);
}

double SearchSession::measure(const Point& point) { return measure_batch({point}).front(); }

std::vector<double> SearchSession::measure_batch(const Points& points) {
  State& state = *state_;
  const Points unknown = state.unknown_among(points);
  for (size_t next = 0; next < unknown.size() && !state.is_stopped();) {
    const int64_t count = std::min(state.batch_size, state.trials_left());
    if (count == 0) break;
    state.run_trials(part(unknown, next, next + count));
    next += count;
  }
  return map_each(points, [&](const Point& point) {
    const std::optional<size_t> place = state.place_of(point);
    return place ? state.known[*place].measurement.seconds : kNoTime;
  });
}

std::vector<double> SearchSession::retime(const Points& points) {
  State& state = *state_;
  std::vector<size_t> places = map_each(points, [&](const Point& point) {
    const std::optional<size_t> place = state.place_of(point);
    if (!place) fail("{} cannot be timed again before it is measured", minitvm::to_string(point));
    return *place;
  });
  if (state.is_stopped()) return {};
  places.resize(
      how_many_fit(state.seconds_left(), state.seconds_per_retiming(), std::ssize(places)));

  std::vector<size_t> timed;
  for (const size_t place : places) {
    if (state.known[place].measurement.is_valid() && !contains(timed, place))
      timed.push_back(place);
  }
  std::map<size_t, double> times;
  if (!timed.empty()) {
    const double before = state.now();
    const std::vector<Measurement> measurements =
        state.ask(map_each(timed, [&](size_t place) { return state.known[place].point; }));
    state.retiming_seconds += state.now() - before;
    state.retimings += std::ssize(timed);
    for (size_t i = 0; i < timed.size(); ++i) {
      state.add_timing(timed[i], measurements[i]);
      times[timed[i]] = measurements[i].seconds;
    }
  }
  return map_each(places,
                  [&](size_t place) { return times.contains(place) ? times[place] : kNoTime; });
}

std::optional<Measurement> SearchSession::find(const Point& point) {
  const std::optional<size_t> place = state_->place_of(point);
  if (!place) return std::nullopt;
  return state_->known[*place].measurement;
}

std::optional<Trial> SearchSession::best() const {
  const State& state = *state_;
  if (state.chosen) {
    const Trial& trial = state.known[state.by_point.at(*state.chosen)];
    if (trial.measurement.is_valid()) return Trial{*state.chosen, trial.measurement, trial.at};
  }
  const auto fastest = std::ranges::min_element(
      state.known, {}, [](const Trial& trial) { return trial.measurement.seconds; });
  if (fastest == state.known.end() || !fastest->measurement.is_valid()) return std::nullopt;
  return *fastest;
}

void SearchSession::choose(const Point& point) {
  const std::optional<Measurement> measurement = find(point);
  if (!measurement || !measurement->is_valid()) {
    fail("{} cannot be the result: it has no valid measurement", minitvm::to_string(point));
  }
  state_->chosen = point;
}

void SearchSession::hold_final() {
  State& state = *state_;
  reserve(0, 0);
  if (!std::exchange(state.is_final_to_come, false)) return;
  const Point& usual = *state.default_point;
  const std::optional<Trial> challenger = best();
  const bool is_usual_valid = std::isfinite(measure(usual));
  if (!is_usual_valid || !challenger || identity(challenger->point) == identity(usual)) return;
  // The challenger is the best of many noisy timings, so only new ones count. They are the same in
  // number for both, and it has to win most of the rounds.
  int64_t lead = 0;
  int64_t rounds = 0;
  for (; rounds < kFinalRounds && std::abs(lead) <= kFinalRounds - rounds; ++rounds) {
    const std::vector<double> times = retime({challenger->point, usual});
    if (times.size() < 2) break;
    lead += times[0] < times[1] ? 1 : -1;
  }
  if (rounds == 0) return;
  const Point& winner = lead > 0 ? challenger->point : usual;
  if (find(winner)->is_valid()) choose(winner);
  log(lead > 0 ? "the best candidate beats the default in the final"
               : "the default wins the final");
}

bool SearchSession::is_done() {
  State& state = *state_;
  return state.is_stopped() || state.trials_left() == 0 || state.repeats >= kMostRepeats ||
         std::ssize(state.by_point) == space_size(state.choices);
}

void SearchSession::reserve(int64_t trials, int64_t retimings) {
  state_->reserved_trials = std::max<int64_t>(trials, 0);
  state_->reserved_retimings = std::max<int64_t>(retimings, 0);
}

void SearchSession::log(const std::string& line) const {
  if (state_->limits.log) state_->limits.log(line);
}

SearchStats SearchSession::stats() const {
  const State& state = *state_;
  return {.trials = trials(),
          .valid_trials = std::ranges::count_if(
              state.history, [](const Trial& trial) { return trial.measurement.is_valid(); }),
          .retimings = state.retimings,
          .best = best(),
          .history = state.history,
          .seconds = state.elapsed()};
}

}  // namespace minitvm::autoschedule
