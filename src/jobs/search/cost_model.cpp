#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "jobs/search/candidates.h"
#include "jobs/search/options.h"
#include "jobs/search/population.h"
#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

/// How many candidates get the problem's estimate for each that gets a trial.
constexpr int64_t kEstimatesPerTrial = 2;
/// The weight that the problem's estimate has before there are any measurements.
constexpr double kTrustInEstimate = 0.5;

/// The weight of the model's uncertainty in a score. Exploring pays only while there are trials
/// left to use what it finds.
double exploration_weight(int64_t trials_left) {
  return std::min(static_cast<double>(trials_left) / 35, 3.0);
}

/// Flattens large slowdowns. It matters little how bad a bad point is, but it would sway the model.
double softened(double log_slowdown) { return 0.5 * std::asinh(log_slowdown / 0.5); }

/// Predicts times, from the problem's estimate and a correction that is learnt from measurements.
/// There is no time to estimate every candidate, so a second model learns to guess the estimate.
class CostModel {
 public:
  explicit CostModel(SearchSession& session) : session_(session) {}

  void learn(const Points& estimated) {
    const std::vector<Trial> trials = training_trials(session_);
    const Points fastest = fastest_known(session_, 1);
    if (!fastest.empty() || !estimated.empty()) {
      const double unit = session_.estimate(fastest.empty() ? estimated.front() : fastest.front());
      if (unit != kNoTime) unit_ = unit;
    }

    estimated_.insert(estimated.begin(), estimated.end());
    const Points examples = latest(estimated, GaussianProcess::kMostSamples);
    estimates_.fit(without_features(examples), features(examples));

    const Points points = map_each(trials, [](const Trial& trial) { return trial.point; });
    const std::vector<GaussianProcess::Input> inputs =
        with_features(points, affordable_features(points));
    std::vector<double> corrections = map_each(log_slowdowns(trials), softened);
    for (size_t i = 0; i < inputs.size(); ++i)
      corrections[i] -= kTrustInEstimate * inputs[i].feature;
    corrections_.fit(inputs, corrections);
  }

  std::vector<double> rough_scores(const Points& points, double exploration) const {
    return scores(with_features(points, estimates_.predict_means(without_features(points))),
                  exploration);
  }

  std::vector<double> scores(const Points& points, double exploration) {
    return scores(with_features(points, features(points)), exploration);
  }

 private:
  static std::vector<GaussianProcess::Input> with_features(const Points& points,
                                                           const std::vector<double>& features) {
    return map_each(sequence(0, points.size()),
                    [&](int64_t i) { return GaussianProcess::Input{points[i], features[i]}; });
  }

  std::vector<double> features(const Points& points) {
    return map_each(points, [&](const Point& point) {
      return softened(log_ratio(session_.estimate(point), unit_));
    });
  }

  /// Earlier searches may have left many trials. They get their estimates a few at a time.
  std::vector<double> affordable_features(const Points& points) {
    int64_t allowance = kEstimatesPerTrial * session_.batch_size();
    return map_each(points, [&](const Point& point) {
      if (!estimated_.contains(point) && allowance-- > 0) estimated_.insert(point);
      return estimated_.contains(point) ? features({point}).front()
                                        : estimates_.predict_means({{point}}).front();
    });
  }

  /// The lower confidence bound of each point's time.
  std::vector<double> scores(const std::vector<GaussianProcess::Input>& inputs,
                             double exploration) const {
    const std::vector<GaussianProcess::Prediction> corrections = corrections_.predict(inputs);
    return map_each(sequence(0, inputs.size()), [&](int64_t i) {
      return kTrustInEstimate * inputs[i].feature + corrections[i].mean -
             exploration * corrections[i].deviation;
    });
  }

  SearchSession& session_;
  /// The estimate of the fastest point.
  double unit_ = 1;
  std::set<Point> estimated_;
  GaussianProcess estimates_{session_.choices()};
  GaussianProcess corrections_{session_.choices()};
};

}  // namespace

CostModelSearch::CostModelSearch(const CostModelOptions& options)
    : SearchAlgorithm("auto", options.seed, options.max_trials), options_(checked(options)) {}

void CostModelSearch::run(SearchSession& session) {
  const Points incumbent = fastest_known(session, 1);
  Candidates candidates(session);
  session.measure_batch(
      candidates.starting_points(std::clamp<int64_t>(expected_trials(session) / 5, 1, 8)));
  // The estimates of some random points give the model its first data, for about the cost of one
  // trial.
  candidates.random(std::min<int64_t>(session.trials_left(), 24));

  CostModel model(session);
  double best = kNoTime;
  while (!session.is_done()) {
    session.reserve(0, std::min(2 * options_.finalists, expected_trials(session) / 8));
    const double exploration = exploration_weight(session.trials_left());
    model.learn(candidates.legal());
    const Points shortlist = candidates.promising(
        kEstimatesPerTrial * session.batch_size(), options_.candidates,
        [&](const Points& points) { return model.rough_scores(points, exploration); });
    if (shortlist.empty()) break;
    session.measure_batch(
        part(ranked(shortlist, model.scores(shortlist, exploration)), 0, session.batch_size()));

    if (const std::optional<Trial> now = session.best(); now && now->measurement.seconds < best) {
      best = now->measurement.seconds;
      session.log(fmt::format("best after {} trials: {}", session.trials(), time_text(best)));
    }
  }

  session.reserve(0, 0);
  if (options_.finalists < 2) return;
  const Points fastest = fastest_known(session, options_.finalists);
  // An earlier search's best was timed under other conditions, so it may only seem to be beaten.
  choose_winner(session, joined(joined(part(fastest, 0, 1), incumbent), fastest));
}

}  // namespace minitvm::autoschedule
