#include "jobs/search/bayesian.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "jobs/search/candidates.h"
#include "jobs/search/options.h"
#include "jobs/search/population.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

double standard_deviation(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / count);
}

}  // namespace

double acquisition(BayesianOptions::Acquisition kind, GaussianProcess::Prediction prediction,
                   double best, double exploration_weight) {
  using enum BayesianOptions::Acquisition;
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const auto [mean, deviation] = prediction;
  const double z = (best - exploration_weight - mean) / deviation;
  const double probability = std::erfc(-z / sqrt2) / 2;
  const double density = std::exp(-z * z / 2) * inv_sqrtpi / sqrt2;
  switch (kind) {
    case UpperConfidenceBound: return best - mean + exploration_weight * deviation;
    case ExpectedImprovement: return deviation * (z * probability + density);
    case ProbabilityOfImprovement: return probability;
  }
  internal_error("unknown acquisition");
}

BayesianOptimization::BayesianOptimization(const BayesianOptions& options)
    : SearchAlgorithm("bayesian", options.seed, options.max_trials), options_(checked(options)) {}

void BayesianOptimization::run(SearchSession& session) {
  Candidates candidates(session);
  // The model gets at least two thirds of a short budget.
  const auto initial_points = [&] {
    return std::min(options_.initial_points, std::max<int64_t>(expected_trials(session) / 3, 1));
  };
  session.measure_batch(candidates.starting_points(initial_points() / 2));
  while (!session.is_done()) {
    const int64_t missing = initial_points() - std::ssize(session.known());
    if (missing <= 0 && session.best()) break;
    const int64_t count =
        missing > 0 ? std::min(missing, session.batch_size()) : session.batch_size();
    const Points batch = candidates.random(count);
    if (batch.empty()) return;
    session.measure_batch(batch);
  }
  session.log(fmt::format("the model starts from {} points", session.known().size()));

  GaussianProcess model(session.choices());
  while (!session.is_done()) {
    const std::vector<Trial> trials = training_trials(session);
    const std::vector<double> values = log_slowdowns(trials);
    model.fit(
        map_each(trials, [](const Trial& trial) { return GaussianProcess::Input{trial.point}; }),
        values);
    const double unit = std::max(standard_deviation(values), 1e-6);
    const Scorer score = [&](const Points& points) {
      return map_each(model.predict(without_features(points)), [&](const auto& prediction) {
        return -acquisition(options_.acquisition,
                            {prediction.mean / unit, prediction.deviation / unit}, 0,
                            options_.exploration_weight);
      });
    };
    const Points batch = candidates.promising(session.batch_size(), options_.candidates, score);
    if (batch.empty()) return;
    session.measure_batch(batch);
  }
}

}  // namespace minitvm::autoschedule
