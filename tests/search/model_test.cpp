// The searches that are guided by a model.

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "jobs/search/bayesian.h"
#include "jobs/search/candidates.h"
#include "search/problems.h"
#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

using enum BayesianOptions::Acquisition;

/// How much slower than the best point the result is, on average over some kernels.
double mean_excess(const std::string& name, int64_t trials, int kernels,
                   const std::function<void(KernelLike&)>& change = {}) {
  double sum = 0;
  for (int seed = 0; seed < kernels; ++seed) {
    KernelLike problem(seed);
    if (change) change(problem);
    const auto algorithm = make_search_algorithm(name, Effort::Full, seed);
    const SearchStats stats = algorithm->search(problem, problem.limits(trials));
    sum += problem.cost(stats.best->point) / problem.best_seconds - 1;
  }
  return sum / kernels;
}

TEST(GaussianProcess, LearnsWhatMattersAndKnowsWhatItHasNotSeen) {
  Choices choices = ordered(6, 10);
  choices[1].kind = Choice::Kind::Enumeration;
  SearchRandom random(3);
  const auto truth = [](const GaussianProcess::Input& input) {
    return std::sin(static_cast<double>(input.point[0]) / 2) / 2 + (input.point[1] == 3 ? 0.5 : 0) +
           0.7 * input.feature;
  };
  const auto draw = [&](int64_t) {
    GaussianProcess::Input input{random.point(choices), random.uniform()};
    input.point[1] %= 5;
    return input;
  };
  const auto samples = map_each(sequence(0, 60), draw);
  GaussianProcess model(choices);
  for (int i = 0; i < 10; ++i) model.fit(samples, map_each(samples, truth));

  for (GaussianProcess::Input input : map_each(sequence(0, 20), draw)) {
    const GaussianProcess::Prediction seen = model.predict({input}).front();
    EXPECT_NEAR(seen.mean, truth(input), 0.05);
    EXPECT_DOUBLE_EQ(model.predict_means({input}).front(), seen.mean);
    input.point[1] = 7;
    EXPECT_GT(model.predict({input}).front().deviation, 3 * seen.deviation);
  }
}

TEST(Acquisition, AgreesWithItsIntegral) {
  const GaussianProcess::Prediction prediction{1.2, 0.7};
  const double best = 1;
  const double margin = 0.1;
  double probability = 0;
  double expectation = 0;
  for (int i = 0; i < 100000; ++i) {
    const double gain = (i + 0.5) * 1e-4;
    const double z = (best - margin - gain - prediction.mean) / prediction.deviation;
    const double mass =
        1e-4 * std::exp(-z * z / 2) / (prediction.deviation * std::sqrt(2 * std::numbers::pi));
    probability += mass;
    expectation += gain * mass;
  }
  EXPECT_NEAR(acquisition(ProbabilityOfImprovement, prediction, best, margin), probability, 1e-6);
  EXPECT_NEAR(acquisition(ExpectedImprovement, prediction, best, margin), expectation, 1e-6);
  EXPECT_NEAR(acquisition(UpperConfidenceBound, prediction, best, margin), -0.2 + 0.07, 1e-12);
}

TEST(Bayesian, EachAcquisitionGoesItsOwnWayToTheBottom) {
  std::vector<Points> histories;
  for (const auto kind : {UpperConfidenceBound, ExpectedImprovement, ProbabilityOfImprovement}) {
    Synthetic problem(ordered(5, 10));
    const SearchStats stats =
        BayesianOptimization({.acquisition = kind}).search(problem, problem.limits(60));
    EXPECT_EQ(stats.best->point, Point(5, 2));
    EXPECT_FALSE(contains(histories, tried(stats)));
    histories.push_back(tried(stats));
    EXPECT_EQ(part(histories.back(), 0, 20), part(histories.front(), 0, 20));
    EXPECT_THAT(problem.log, testing::Contains("the model starts from 20 points"));
  }
}

TEST(GuidedSearch, SpendsNoTrialOnWhatTheEstimateCallsIllegal) {
  for (const char* name : {"auto", "bayesian"}) {
    KernelLike kernel(2);
    kernel.records = {{7, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}};
    EXPECT_EQ(make_search_algorithm(name)->search(kernel, kernel.limits(40)).valid_trials, 40);

    Synthetic sparse(ordered(3, 10));
    sparse.guess = [](const Point& p) { return p[0] == 9 && p[1] == 4 ? 1 : INFINITY; };
    EXPECT_EQ(make_search_algorithm(name)->search(sparse).trials, 10);

    Synthetic hopeless(ordered(12, 10));
    hopeless.guess = [](const Point&) { return INFINITY; };
    EXPECT_EQ(make_search_algorithm(name)->search(hopeless).trials, 0);
  }
}

TEST(CostModelSearch, ComesWithinFivePercentInAHundredTrials) {
  EXPECT_LT(mean_excess("auto", 100, 30), 0.05);  // a few seeds give a noisy mean
}

TEST(CostModelSearch, GainsFromTheEstimateAndSurvivesAWrongOne) {
  const auto with_power = [](double power) {
    return mean_excess("auto", 24, 8, [power](KernelLike& problem) {
      problem.start.reset();
      problem.guess = [&problem, power](const Point& point) {
        return std::isinf(problem.cost(point)) ? INFINITY : std::pow(problem.cost(point), power);
      };
    });
  };
  EXPECT_LT(with_power(1), with_power(0) / 2);
  const auto without_default = [](KernelLike& problem) { problem.start.reset(); };
  EXPECT_LT(with_power(-1), mean_excess("random", 24, 8, without_default) / 2);
}

TEST(CostModelSearch, StartsFromWhatItIsGivenAndPlaysOffItsFinalists) {
  Synthetic problem(ordered(6, 10));
  problem.wanted = {Point(6, 9)};
  problem.start = Point(6, 3);
  problem.records = {Point(6, 2)};
  problem.earlier = {{Point(6, 8), {.seconds = 1e-5}}};  // no longer true
  const SearchStats stats = CostModelSearch().search(problem, problem.limits(10));
  EXPECT_EQ(part(tried(stats), 0, 3), (Points{Point(6, 9), Point(6, 3), Point(6, 2)}));
  EXPECT_TRUE(contains(map_each(problem.calls, [](const Points& call) { return call.size(); }), 4));
  EXPECT_EQ(problem.calls.back(), (Points{Point(6, 2), Point(6, 3)}));
  EXPECT_EQ(stats.best->point, Point(6, 2));
}

TEST(CostModelSearch, AsksLittleOfTheProblemAfterManyEarlierTrials) {
  KernelLike problem(4);
  problem.earlier = RandomSearch().search(problem, problem.limits(1000)).history;
  problem.estimates = problem.identities = 0;
  EXPECT_EQ(CostModelSearch().search(problem, problem.limits(20)).trials, 20);
  EXPECT_LT(problem.estimates, 20 * 6);
  EXPECT_LT(problem.identities, 1000 + 20 * 6);
}

}  // namespace
}  // namespace minitvm::autoschedule
