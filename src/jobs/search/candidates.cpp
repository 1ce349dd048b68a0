#include "jobs/search/candidates.h"

#include <algorithm>
#include <cmath>

#include "jobs/search/population.h"
#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

/// How many of the best points are varied.
constexpr int64_t kParents = 8;
/// The search for another candidate ends after this many known or illegal points in a row.
constexpr int64_t kMostMisses = 2000;

}  // namespace

Points ranked(const Points& points, const std::vector<double>& scores) {
  Ints order = sequence(0, points.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(scores[i], i); });
  return pick(points, order);
}

std::vector<Trial> training_trials(const SearchSession& session) {
  constexpr size_t kMost = GaussianProcess::kMostSamples;
  const std::vector<Trial>& known = session.known();
  if (known.size() <= kMost) return known;
  const size_t older = known.size() - kMost / 2;
  Ints fastest = sequence(0, older);
  std::ranges::sort(fastest, {},
                    [&](int64_t i) { return std::pair(known[i].measurement.seconds, i); });
  return pick(known, joined(part(fastest, 0, kMost / 2), sequence(older, known.size())));
}

double log_ratio(double seconds, double unit) {
  constexpr double kLeastSeconds = 1e-12;
  const double ratio = std::max(seconds, kLeastSeconds) / std::max(unit, kLeastSeconds);
  return std::clamp(std::log(ratio), -10.0, 10.0);
}

std::vector<double> log_slowdowns(const std::vector<Trial>& trials) {
  double fastest = kNoTime;
  double slowest = 0;
  for (const Trial& trial : trials) {
    if (!trial.measurement.is_valid()) continue;
    fastest = std::min(fastest, trial.measurement.seconds);
    slowest = std::max(slowest, trial.measurement.seconds);
  }
  const double worst = std::max(log_ratio(slowest, fastest), 1.0);
  return map_each(trials, [&](const Trial& trial) {
    return trial.measurement.is_valid() ? log_ratio(trial.measurement.seconds, fastest) : worst;
  });
}

Points Candidates::starting_points(int64_t records) {
  const Points given = autoschedule::starting_points(session_, 0);
  Points stored;
  for (const Point& point : session_.stored()) {
    if (std::ssize(stored) == records || session_.is_done()) break;
    if (!contains(given, point) && is_worth_a_trial(point)) stored.push_back(point);
  }
  return joined(given, stored);
}

bool Candidates::is_worth_a_trial(const Point& point) {
  if (closed_.contains(point)) return false;
  if (!session_.find(point)) {
    const bool is_legal = session_.estimate(point) != kNoTime;
    if (estimated_.insert(point).second) (is_legal ? legal_ : illegal_).push_back(point);
    if (is_legal) return true;
  }
  closed_.insert(point);
  return false;
}

Points Candidates::random(int64_t count) {
  Points points;
  for (int64_t misses = 0; std::ssize(points) < count && misses < kMostMisses;) {
    if (session_.is_done()) break;
    // Random draws are slow to find the last points of a small space, so the grid takes over.
    const std::optional<Point> point =
        misses < 20 ? session_.random().point(session_.choices()) : grid_.next();
    if (!point) break;
    if (!contains(points, *point) && is_worth_a_trial(*point)) {
      points.push_back(*point);
    } else {
      ++misses;
    }
  }
  return points;
}

Point Candidates::varied(const Points& parents) {
  SearchRandom& random = session_.random();
  const auto parent = [&]() -> const Point& {
    return parents[random.below(1 + random.below(std::ssize(parents)))];  // the first most often
  };
  Point point = parent();
  if (random.chance(0.2)) point = crossed(point, parent(), random);
  const Ints slots = free_slots(session_.choices());
  if (slots.empty()) return point;
  do {
    const int64_t slot = any_of(slots, random);
    point[slot] = mutated_value(session_.choices()[slot], point[slot], random);
  } while (random.chance(0.45));
  return point;
}

Points Candidates::ranked_pool(int64_t size, const Scorer& score) {
  Points pool;
  std::vector<double> scores;
  std::set<Point> taken;
  const auto add = [&](int64_t count, const Points& parents, double random_fraction) {
    Points more;
    for (int64_t tries = 0; std::ssize(more) < count && tries < 4 * count; ++tries) {
      const Point point = parents.empty() || session_.random().chance(random_fraction)
                              ? session_.random().point(session_.choices())
                              : varied(parents);
      if (!closed_.contains(point) && taken.insert(point).second) more.push_back(point);
    }
    append(scores, score(more));
    append(pool, more);
  };
  // The second half of the pool is made by varying the best of the first half.
  add(size - size / 2, fastest_known(session_, kParents), 0.2);
  add(size / 2, part(ranked(pool, scores), 0, kParents), 0);
  return ranked(pool, scores);
}

void Candidates::demote_illegal(Points& points) {
  if (illegal_.empty()) return;
  if (illegal_.size() > illegal_at_last_fit_) {
    illegal_at_last_fit_ = illegal_.size();
    const Points illegal = latest(illegal_, GaussianProcess::kMostSamples / 4);
    const Points examples = joined(illegal, latest(legal_, GaussianProcess::kMostSamples / 2));
    std::vector<double> values(examples.size(), 0);
    std::fill_n(values.begin(), illegal.size(), 1);
    illegality_.fit(without_features(examples), values);
  }
  std::vector<double> risks = illegality_.predict_means(without_features(points));
  for (double& risk : risks) risk = risk > 0.6 ? 1 : 0;
  points = ranked(points, risks);
}

Points Candidates::promising(int64_t count, int64_t pool, const Scorer& score) {
  for (const Trial& trial : session_.known()) closed_.insert(trial.point);
  Points order = ranked_pool(pool, score);
  demote_illegal(order);
  Points points;
  // An estimate costs time, and the points ranked next to an illegal one are probably illegal too.
  // So each miss skips further ahead.
  size_t misses = 0;
  for (size_t i = 0; i < order.size() && std::ssize(points) < count; i += 1 + misses / 4) {
    if (session_.is_done()) break;
    if (is_worth_a_trial(order[i])) {
      points.push_back(order[i]);
    } else {
      ++misses;
    }
  }
  return points.empty() ? random(count) : points;
}

}  // namespace minitvm::autoschedule
