// Random and grid search, annealing, and the genetic algorithm.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "search/problems.h"
#include "support/base/containers.h"
#include "support/sweep.h"

namespace minitvm::autoschedule {
namespace {

int64_t steps_between(const Point& a, const Point& b) {
  int64_t steps = 0;
  for (size_t slot = 0; slot < a.size(); ++slot) steps += std::abs(a[slot] - b[slot]);
  return steps;
}

/// The temperatures in the log.
std::vector<double> temperatures(const Synthetic& problem) {
  const std::string beginning = "temperature ";
  return map_each(problem.logged(beginning), [&](const std::string& line) {
    return std::stod(line.substr(beginning.size()));
  });
}

TEST(Sampling, CoversEveryCandidateOfASpaceWithinReach) {
  for (const int seed : seeds(20, 500)) {
    SCOPED_TRACE(seed);
    SearchRandom random(seed);
    std::vector<Choice> choices = ordered(4, 1);
    int64_t size = 1;
    for (Choice& choice : choices) size *= choice.count = 1 + random.below(6);
    for (const char* name : {"grid", "random"}) {
      Synthetic problem(choices);
      problem.batch = 3;
      EXPECT_EQ(make_search_algorithm(name)->search(problem, problem.limits(size)).trials, size);
    }
  }
}

TEST(GridSearch, FindsOneCandidateAmongThousandsOfNamesForAnother) {
  Synthetic problem(ordered(2, 100));
  problem.canonical = [](const Point& point) { return Point{point == Point{37, 91} ? 1 : 0}; };
  EXPECT_EQ(GridSearch().search(problem, problem.limits(10000)).trials, 2);
}

TEST(GridSearch, SpreadsFewTrialsOverTheSpace) {
  for (const int slots : {1, 3, 10}) {
    Synthetic problem(ordered(slots, slots == 1 ? 1200 : 12));
    const std::vector<Point> points = tried(GridSearch().search(problem, problem.limits(60)));
    const int64_t half = problem.space[0].count / 2;
    for (int a = 0; a < slots; ++a) {
      for (int b = a; b < slots; ++b) {
        const auto corner = std::ranges::count_if(
            points, [&](const Point& point) { return point[a] >= half && point[b] >= half; });
        EXPECT_NEAR(corner, a == b ? 30 : 15, a == b ? 6 : 10) << slots << " " << a << " " << b;
      }
    }
  }
}

TEST(Annealing, FollowsItsSchedule) {
  Synthetic problem(ordered(200, 1000));
  SimulatedAnnealing annealing({.initial_temperature = 8,
                                .final_temperature = 1,
                                .cooling_rate = 0.5,
                                .steps_per_temperature = 5});
  EXPECT_EQ(annealing.search(problem, problem.limits(1000)).trials, 1 + 4 * 5);
  EXPECT_THAT(temperatures(problem), testing::ElementsAre(8, 4, 2, 1));
}

TEST(Annealing, FitsItsCoolingToAShortBudget) {
  for (const auto& [trials, seconds] : {std::pair(40, 1e6), std::pair(1000, 1.6)}) {
    Synthetic problem(ordered(10, 10));
    SimulatedAnnealing().search(problem, problem.limits(trials, seconds));
    EXPECT_EQ(temperatures(problem).front(), 100);
    EXPECT_LT(temperatures(problem).back(), 0.04);
  }
}

TEST(Annealing, TakesASlowerStepByItsRelativeCost) {
  // Each step away from the start is 10% slower.
  const auto share_taken = [](double temperature, double unit) {
    Synthetic problem(ordered(300, 1000));
    problem.start = Point(300, 500);
    problem.cost = [&](const Point& point) {
      return unit * std::pow(1.1, steps_between(point, *problem.start));
    };
    int taken = 0;
    for (uint64_t seed = 0; seed < 200; ++seed) {
      SimulatedAnnealing annealing({seed, temperature, temperature, 0.5, 2});
      const Point last = tried(annealing.search(problem, problem.limits(100))).back();
      taken += steps_between(last, *problem.start) == 2 ? 1 : 0;
    }
    return taken / 200.0;
  };
  EXPECT_NEAR(share_taken(10, 1e-6), std::exp(-1), 0.1);
  EXPECT_NEAR(share_taken(100, 1e3), std::exp(-0.1), 0.1);
  EXPECT_EQ(share_taken(0.1, 1), 0);
}

TEST(Genetic, ShrinksItsPopulationToFit) {
  for (const auto& [trials, size] : {std::pair(1000, "50"), {60, "10"}, {10, "4"}}) {
    Synthetic problem(ordered(10, 10));
    GeneticAlgorithm({.generations = 6}).search(problem, problem.limits(trials));
    EXPECT_THAT(problem.log.front(), testing::HasSubstr(std::string(" of ") + size + " valid"));
  }
}

TEST(Genetic, ChildrenComeFromCrossoverAndMutation) {
  const auto history = [](double crossover, double mutation, int64_t elite = 0) {
    Synthetic problem(ordered(30, 100000));
    GeneticAlgorithm genetic({.population = 10,
                              .generations = 3,
                              .mutation_rate = mutation,
                              .crossover_rate = crossover,
                              .elite = elite});
    return tried(genetic.search(problem));
  };
  EXPECT_EQ(history(0, 0).size(), 10);
  EXPECT_EQ(history(0, 1).size(), 30);
  EXPECT_EQ(history(0, 1, 4).size(), 10 + 6 + 6);
  const std::vector<Point> crossed = history(1, 0);
  EXPECT_GT(crossed.size(), 15);
  for (size_t slot = 0; slot < 30; ++slot) {
    const Ints values = map_each(crossed, [&](const Point& point) { return point[slot]; });
    EXPECT_EQ(std::set(values.begin(), values.end()).size(), 10);
  }
}

TEST(Genetic, TheEliteSurvivesAndLargeTournamentsPickTheFastest) {
  Synthetic problem(ordered(30, 100000));
  problem.start = Point(30, 2);
  GeneticAlgorithm genetic({.population = 10, .generations = 5, .elite = 1, .tournament = 200});
  for (const Point& child : part(tried(genetic.search(problem, problem.limits(1000))), 10)) {
    EXPECT_GT(std::ranges::count(child, 2), 20);
  }
  EXPECT_THAT(problem.log, testing::Each(testing::HasSubstr("best 1 ms")));
}

TEST(Search, EveryGuidedAlgorithmBeatsChance) {
  const auto mean_time = [](const std::string& name) {
    double sum = 0;
    for (uint64_t seed = 0; seed < 3; ++seed) {
      Synthetic problem(ordered(8, 10));
      problem.batch = 4;
      const auto algorithm = make_search_algorithm(name, Effort::Quick, seed);
      sum += algorithm->search(problem, problem.limits(160)).best->measurement.seconds / 3;
    }
    return sum;
  };
  for (const char* name : {"annealing", "genetic", "differential-evolution"}) {
    EXPECT_LT(mean_time(name), mean_time("random")) << name;
  }
}

}  // namespace
}  // namespace minitvm::autoschedule
