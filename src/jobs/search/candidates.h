#pragma once

// Candidate generation for the searches that are guided by a learnt model.

#include <functional>
#include <set>
#include <vector>

#include "jobs/search/gaussian_process.h"
#include "jobs/search/points.h"

namespace minitvm::autoschedule {

/// Gives a score to each point. A lower score is more promising.
using Scorer = std::function<std::vector<double>(const Points&)>;

/// The points in order of rising score.
Points ranked(const Points& points, const std::vector<double>& scores);

/// The trials that a model learns from, which are the fastest and the latest.
std::vector<Trial> training_trials(const SearchSession& session);

/// log(seconds / unit), kept finite.
double log_ratio(double seconds, double unit);
/// Each trial's log_ratio to the fastest. An invalid one counts as the slowest.
std::vector<double> log_slowdowns(const std::vector<Trial>& trials);

/// Finds points that are worth a trial: legal by the estimate, and not known.
class Candidates {
 public:
  explicit Candidates(SearchSession& session) : session_(session), grid_(session.choices()) {}

  /// The seeds and the default point, and up to `records` stored records that are legal.
  Points starting_points(int64_t records);
  /// Returns `count` random points, or fewer if they are hard to find.
  Points random(int64_t count);
  /// The most promising of `pool` points: variations of the fastest ones, and random ones.
  Points promising(int64_t count, int64_t pool, const Scorer& score);

  /// Every point that was found legal, in order.
  const Points& legal() const { return legal_; }

 private:
  bool is_worth_a_trial(const Point& point);
  Point varied(const Points& parents);
  Points ranked_pool(int64_t size, const Scorer& score);
  /// Moves the points that are probably illegal to the back.
  void demote_illegal(Points& points);

  SearchSession& session_;
  Grid grid_;
  /// The points that are already measured, or that are illegal.
  std::set<Point> closed_;
  /// The points whose estimate has been asked for.
  std::set<Point> estimated_;
  Points legal_;
  Points illegal_;
  GaussianProcess illegality_{session_.choices()};
  size_t illegal_at_last_fit_ = 0;
};

/// The last `count` items.
template <class T>
std::vector<T> latest(const std::vector<T>& items, size_t count) {
  return {items.end() - static_cast<ptrdiff_t>(std::min(count, items.size())), items.end()};
}

}  // namespace minitvm::autoschedule
