#include <gmock/gmock.h>

#include <cmath>

#include "search/problems.h"
#include "support/errors.h"

namespace minitvm::autoschedule {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Status = Measurement::Status;

class Script : public SearchAlgorithm {
 public:
  explicit Script(std::function<void(SearchSession&)> body)
      : SearchAlgorithm("script"), body_(std::move(body)) {}

 private:
  void run(SearchSession& session) override { body_(session); }
  std::function<void(SearchSession&)> body_;
};

SearchStats play(Synthetic& problem, const SearchLimits& limits,
                 const std::function<void(SearchSession&)>& body) {
  return Script(body).search(problem, limits);
}

/// One slot, whose value is the time.
Synthetic line(int64_t count = 1000) {
  Synthetic problem(ordered(1, count));
  problem.cost = [](const Point& point) { return static_cast<double>(point[0]); };
  return problem;
}

std::vector<Point> first_points(int64_t count) {
  std::vector<Point> points(count);
  for (int64_t i = 0; i < count; ++i) points[i] = {i};
  return points;
}

TEST(SearchRandom, GivesThePublishedNumbersOfSplitMix64) {
  SearchRandom random(1234567);
  for (const uint64_t bits : {6457827717110365317U, 3203168211198807973U, 9817491932198370423U}) {
    EXPECT_EQ(random.uniform(), std::ldexp(static_cast<double>(bits >> 11), -53));
  }
  std::vector<int> counts(3);
  for (int i = 0; i < 3000; ++i) ++counts.at(random.below(3));
  for (const int count : counts) EXPECT_NEAR(count, 1000, 100);
  EXPECT_ERROR(random.below(0), "no random number");
}

TEST(SearchSession, MeasuresEachCandidateOnce) {
  Synthetic problem = line();
  problem.batch = 2;
  problem.canonical = [](const Point& point) { return Point{point[0] % 10}; };
  const SearchStats stats = play(problem, problem.limits(100), [](SearchSession& session) {
    EXPECT_THAT(session.measure_batch({{3}, {13}, {3}, {2}, {5}}), ElementsAre(3, 3, 3, 2, 5));
    EXPECT_EQ(session.measure({12}), 2);
    EXPECT_FALSE(session.find({4}));
  });
  EXPECT_EQ(problem.calls, (std::vector<std::vector<Point>>{{{3}, {2}}, {{5}}}));
  EXPECT_EQ(stats.algorithm, "script");
  EXPECT_EQ(stats.trials, 3);
  EXPECT_EQ(stats.best->point, Point{2});
  EXPECT_DOUBLE_EQ(stats.history[1].at, 0.08);
  EXPECT_DOUBLE_EQ(stats.seconds, 0.12);
}

TEST(SearchSession, EarlierTrialsAreKnownAndMayBeTheBest) {
  Synthetic problem = line();
  problem.earlier = {{{7}, {.seconds = 0.5}}, {{1}, {Status::Crashed}}, {{1, 2}, {.seconds = 0.1}}};
  const SearchStats stats = play(problem, problem.limits(100), [](SearchSession& session) {
    EXPECT_THAT(session.measure_batch({{7}, {1}, {2}}), ElementsAre(0.5, INFINITY, 2));
  });
  EXPECT_THAT(problem.timed(), ElementsAre(Point{2}));
  EXPECT_EQ(stats.trials, 1);
  EXPECT_EQ(stats.best->point, Point{7});
}

TEST(SearchSession, ABatchKeepsToTheLimits) {
  const auto measure_many = [](SearchSession& session) {
    EXPECT_EQ(session.measure_batch(first_points(500)).back(), INFINITY);
    EXPECT_TRUE(session.is_done());
  };
  Synthetic problem = line();
  problem.batch = 4;
  EXPECT_EQ(play(problem, problem.limits(10), measure_many).trials, 10);
  EXPECT_EQ(play(problem, problem.limits(0), measure_many).trials, 0);
  EXPECT_EQ(play(problem, problem.limits(1000, 1.01), measure_many).trials, 25);
  EXPECT_EQ(play(problem, problem.limits(1000, 0.01), measure_many).trials, 1);
  EXPECT_EQ(play(problem, problem.limits(1000, -1), measure_many).trials, 0);

  int reported = 0;
  SearchLimits limits = problem.limits(1000);
  limits.on_trial = [&](const Trial&) { ++reported; };
  limits.should_stop = [&] { return reported >= 7; };
  EXPECT_EQ(play(problem, limits, measure_many).trials, 8);
  EXPECT_EQ(reported, 8);
}

TEST(SearchSession, ExpectsTrialsFromThePaceAndLeavesRoomForAnEnding) {
  Synthetic problem = line();
  problem.seconds_per_timing = 1;
  play(problem, problem.limits(1000, 100), [](SearchSession& session) {
    session.measure_batch(first_points(10));
    EXPECT_EQ(session.trials_left(), 90);
    session.reserve(2, 3);
    EXPECT_EQ(session.trials_left(), 85);
    session.reserve(0, 1000);
    EXPECT_EQ(session.trials_left(), 65);
    session.measure_batch(first_points(100));
    EXPECT_TRUE(session.is_done());
    session.reserve(0, 0);
    EXPECT_EQ(session.retime(first_points(40)).size(), 25);
  });
  EXPECT_EQ(problem.now, 100);
}

TEST(SearchSession, EndsWhenThereIsNothingNew) {
  Synthetic small = line(3);
  play(small, small.limits(100), [](SearchSession& session) {
    session.measure_batch(first_points(2));
    EXPECT_FALSE(session.is_done());
    session.measure({2});
    EXPECT_TRUE(session.is_done());
  });
  Synthetic large = line();
  const SearchStats stats = play(large, large.limits(100), [](SearchSession& session) {
    while (!session.is_done()) session.measure({5});
  });
  EXPECT_EQ(stats.trials, 1);
  EXPECT_EQ(large.identities, 1);
}

TEST(SearchSession, TimingAgainTakesTheMedianAndCanCondemn) {
  Synthetic problem = line();
  const std::vector<Measurement> script{
      {.seconds = 1}, {.seconds = 2}, {.seconds = 5},        {Status::TimedOut},
      {.seconds = 4}, {.seconds = 2}, {Status::WrongResult},
  };
  problem.outcome = [&, next = 0](const Point&) mutable { return script.at(next++); };
  const SearchStats stats = play(problem, problem.limits(2), [](SearchSession& session) {
    session.measure_batch({{0}, {1}});
    EXPECT_THAT(session.retime({{0}, {1}}), ElementsAre(5, INFINITY));
    EXPECT_THAT(session.retime({{0}, {1}, {0}}), ElementsAre(4, 2, 4));
    EXPECT_EQ(session.find({0})->seconds, 4);
    EXPECT_EQ(session.best()->point, Point{1});
    session.choose({1});
    session.retime({{1}});
    EXPECT_ERROR(session.choose({1}), "no valid measurement");
    EXPECT_ERROR(session.retime({{9}}), "before it is measured");
  });
  EXPECT_EQ(stats.trials, 2);
  EXPECT_EQ(stats.retimings, 5);
  EXPECT_EQ(stats.best->point, Point{0});
}

TEST(SearchSession, AsksForAnEstimateOnce) {
  Synthetic problem = line();
  problem.guess = [](const Point& point) { return point[0] == 0 ? NAN : 7; };
  play(problem, problem.limits(2), [](SearchSession& session) {
    EXPECT_EQ(session.estimate({1}), 7);
    EXPECT_EQ(session.estimate({1}), 7);
    EXPECT_EQ(session.estimate({0}), INFINITY);
  });
  EXPECT_EQ(problem.estimates, 2);
}

TEST(SearchSession, BadProblemsAreNamed) {
  const auto error_with = [](const std::function<void(Synthetic&)>& spoil, const Point& point) {
    Synthetic problem = line(4);
    spoil(problem);
    return error_of([&] { play(problem, {}, [&](auto& session) { session.measure(point); }); });
  };
  EXPECT_EQ(error_with([](Synthetic&) {}, {4}),
            "the point [4] is not in the search space, whose choices have [4] values");
  EXPECT_THAT(error_with([](Synthetic& problem) { problem.wanted = {{1, 1}}; }, {0}),
              testing::StartsWith("the seed [1, 1] is not in the search space"));
  EXPECT_EQ(error_with([](Synthetic& problem) { problem.space[0].count = 0; }, {0}),
            "the choice 'x0' has no values");
  const auto timeless = [](const Point&) { return Measurement{}; };
  EXPECT_EQ(error_with([&](Synthetic& problem) { problem.outcome = timeless; }, {0}),
            "a valid measurement cannot take inf seconds");
}

TEST(SearchSession, AnInterruptedSearchKeepsItsStats) {
  Synthetic problem = line();
  Script script([](SearchSession& session) {
    session.measure({3});
    throw Error("interrupted");
  });
  EXPECT_THAT(script.get_stats().history, IsEmpty());
  EXPECT_ERROR(script.search(problem), "interrupted");
  EXPECT_EQ(script.get_stats().best->point, Point{3});
}

}  // namespace
}  // namespace minitvm::autoschedule
