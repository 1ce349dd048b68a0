#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "jobs/search/options.h"
#include "search/problems.h"
#include "support/base/containers.h"
#include "support/errors.h"
#include "support/sweep.h"

namespace minitvm::autoschedule {
namespace {

using Status = Measurement::Status;

class EveryAlgorithm : public testing::TestWithParam<std::string> {
 protected:
  static SearchStats search(Synthetic& problem, int64_t trials, double seconds = 1e6) {
    return make_search_algorithm(GetParam())->search(problem, problem.limits(trials, seconds));
  }
};

INSTANTIATE_TEST_SUITE_P(Search, EveryAlgorithm, testing::ValuesIn(search_algorithm_names()),
                         [](const auto& info) {
                           return info.param.substr(0, info.param.find('-'));
                         });

TEST_P(EveryAlgorithm, AccountsForEveryTiming) {
  for (const int seed : seeds(2, 30)) {
    SCOPED_TRACE(seed);
    KernelLike problem(seed);
    problem.batch = 1 + seed % 4;
    const SearchStats stats = search(problem, 37);
    EXPECT_EQ(stats.algorithm, GetParam());
    EXPECT_EQ(stats.trials, 37);
    EXPECT_EQ(problem.timed().size(), stats.trials + stats.retimings);
    const std::vector<Point> candidates = map_each(tried(stats), problem.canonical);
    EXPECT_EQ(std::set(candidates.begin(), candidates.end()).size(), 37);
    EXPECT_EQ(stats.valid_trials, std::ranges::count_if(candidates, [&](const Point& point) {
                return std::isfinite(problem.cost(point));
              }));
    EXPECT_TRUE(contains(candidates, problem.canonical(stats.best->point)));
  }
}

TEST_P(EveryAlgorithm, KeepsTheDefaultAgainstCandidatesThatWereOnlyLucky) {
  Synthetic problem(ordered(3, 10));
  problem.start = Point(3, 5);
  std::set<Point> seen;
  problem.cost = [&](const Point& point) {
    if (point == problem.start) return 1e-3;
    return seen.insert(point).second ? 0.5e-3 : 2e-3;
  };
  EXPECT_EQ(search(problem, 30).best->point, problem.start);
}

TEST_P(EveryAlgorithm, IsSeededAfreshForEachSearch) {
  const auto history = [](SearchAlgorithm& algorithm) {
    KernelLike problem(0);
    algorithm.search(problem, problem.limits(20));
    return tried(algorithm.get_stats());
  };
  const auto algorithm = make_search_algorithm(GetParam());
  const std::vector<Point> first = history(*algorithm);
  EXPECT_EQ(history(*algorithm), first);
  EXPECT_EQ(history(*make_search_algorithm(GetParam(), Effort::Full, 7)) == first,
            GetParam() == "grid");
}

TEST_P(EveryAlgorithm, UsesItsTimeAndNoMore) {
  for (const double pace : {0.01, 0.04, 0.2}) {
    KernelLike problem(1);
    problem.batch = 4;
    problem.seconds_per_timing = pace;
    const double budget = 45 * pace;
    const SearchStats stats = search(problem, 1000, budget);
    EXPECT_LE(stats.seconds, budget * 1.001);
    EXPECT_GE(stats.seconds, budget * 0.8);
  }
}

TEST_P(EveryAlgorithm, TriesTheSeedsFirstAndPassesOverRecordsOfOtherSpaces) {
  Synthetic problem(ordered(4, 9));
  problem.wanted = {{8, 8, 8, 8}, {2, 2, 2, 2}};
  problem.records = {{64, 64, 1, 1}, {1, 1}, {-1, 0, 0, 0}};
  const SearchStats stats = search(problem, 12);
  EXPECT_EQ(part(tried(stats), 0, 2), problem.wanted);
  EXPECT_EQ(stats.best->point, problem.wanted[1]);
}

TEST_P(EveryAlgorithm, GoesOnFromAnEarlierSearch) {
  Synthetic problem(ordered(8, 9));
  const SearchStats first = search(problem, 20);
  problem.earlier = first.history;
  const SearchStats second = search(problem, 20);
  EXPECT_EQ(second.trials, 20);
  for (const Point& point : tried(second)) EXPECT_FALSE(contains(tried(first), point));
  EXPECT_LE(second.best->measurement.seconds, first.best->measurement.seconds);
}

TEST_P(EveryAlgorithm, TheOnlyValidCandidateWinsAndEachCauseIsKept) {
  const std::vector<Measurement> outcomes{{Status::CompileFailed, 0, "too large"},
                                          {Status::Crashed, 0, "SIGSEGV"},
                                          {Status::TimedOut, 0, "hung"},
                                          {Status::WrongResult, 1e-9, "skips a tile"},
                                          {.seconds = 1}};
  Synthetic problem({{"variant", Choice::Kind::Enumeration, 5}});
  problem.outcome = [&](const Point& point) { return outcomes[point[0]]; };
  const SearchStats stats = search(problem, 100);
  EXPECT_EQ(stats.trials, 5);
  EXPECT_EQ(stats.valid_trials, 1);
  EXPECT_EQ(stats.best->point, Point{4});
  for (const Trial& trial : stats.history) {
    EXPECT_EQ(trial.measurement.cause, outcomes[trial.point[0]].cause);
  }
}

TEST_P(EveryAlgorithm, HasNoBestIfEveryCandidateFails) {
  Synthetic problem(ordered(6, 8));
  problem.start = Point(6, 0);
  problem.outcome = [](const Point&) { return Measurement{Status::Crashed, 0, "SIGILL"}; };
  const SearchStats stats = search(problem, 30);
  EXPECT_EQ(stats.trials, 30);
  EXPECT_EQ(stats.valid_trials, 0);
  EXPECT_FALSE(stats.best);
  EXPECT_EQ(stats.history.front().measurement.cause, "SIGILL");
}

TEST_P(EveryAlgorithm, MeasuresTheOnlyCandidateOnce) {
  for (const auto& choices : {ordered(0, 1), ordered(3, 1), ordered(12, 10)}) {
    Synthetic problem(choices);
    problem.batch = 3;
    problem.canonical = [](const Point&) { return Point{}; };
    EXPECT_TRUE(search(problem, 1000).best);
    EXPECT_EQ(problem.timed().size(), 1);
  }
}

TEST_P(EveryAlgorithm, TakesHugeSpacesAndTinyBudgets) {
  std::vector<Choice> choices = ordered(40, 1000);
  choices.push_back({"size", Choice::Kind::Ordered, INT64_MAX});
  choices.push_back({"order", Choice::Kind::Enumeration, INT64_MAX});
  for (const int64_t trials : {0, 1, 3, 16}) {
    Synthetic problem(choices);
    problem.batch = 2;
    EXPECT_EQ(search(problem, trials).trials, trials);
  }
}

TEST_P(EveryAlgorithm, FindsTheBestOfASmallSpace) {
  Synthetic problem(ordered(3, 4));
  EXPECT_EQ(search(problem, 1000).best->point, Point(3, 2));
}

TEST_P(EveryAlgorithm, EffortSetsItsSize) {
  Synthetic problem(ordered(10, 10));
  problem.batch = 8;
  problem.wanted = {Point(10, 9)};
  EXPECT_EQ(make_search_algorithm(GetParam(), Effort::None)->search(problem).trials, 0);
  const SearchStats stats = make_search_algorithm(GetParam(), Effort::Quick)->search(problem);
  EXPECT_THAT(stats.trials, testing::AllOf(testing::Gt(80), testing::Le(170)));
}

std::map<std::string, std::string> defaults_of(const std::string& algorithm) {
  const std::map<std::string, std::map<std::string, std::string>> defaults{
      {"auto", option_key(CostModelOptions())},
      {"random", option_key(RandomSearchOptions())},
      {"grid", option_key(GridSearchOptions())},
      {"annealing", option_key(AnnealingOptions())},
      {"genetic", option_key(GeneticOptions())},
      {"bayesian", option_key(BayesianOptions())},
      {"differential-evolution", option_key(DifferentialEvolutionOptions())}};
  return defaults.at(algorithm);
}

TEST_P(EveryAlgorithm, TakesEachOptionThatItLists) {
  for (const auto& [name, value] : defaults_of(GetParam())) {
    const std::map<std::string, std::string> good{{name, value}};
    const std::map<std::string, std::string> bad{{name, "-1"}};
    EXPECT_EQ(make_search_algorithm(GetParam(), Effort::Quick, 1, good)->name(), GetParam());
    EXPECT_ERROR(make_search_algorithm(GetParam(), Effort::None, 1, bad), name + " must be ");
  }
}

TEST(SearchOptions, HaveTheDocumentedDefaults) {
  const auto has = [](const std::map<std::string, std::string>& options) {
    return testing::IsSupersetOf(options);
  };
  EXPECT_THAT(defaults_of("random"), has({{"seed", "42"}}));
  EXPECT_THAT(defaults_of("annealing"), has({{"initial_temperature", "100"},
                                             {"final_temperature", "0.01"},
                                             {"cooling_rate", "0.95"},
                                             {"steps_per_temperature", "100"}}));
  EXPECT_THAT(defaults_of("genetic"), has({{"population", "50"},
                                           {"mutation_rate", "0.1"},
                                           {"crossover_rate", "0.8"},
                                           {"elite", "5"},
                                           {"tournament", "3"}}));
  EXPECT_THAT(
      defaults_of("bayesian"),
      has({{"initial_points", "20"}, {"acquisition", "ucb"}, {"exploration_weight", "0.1"}}));
  EXPECT_THAT(defaults_of("differential-evolution"), has({{"population", "40"},
                                                          {"generations", "40"},
                                                          {"crossover_rate", "0.8"},
                                                          {"min_improvement", "0"},
                                                          {"compile_time_quantile", "0.9"},
                                                          {"min_compile_seconds", "1"},
                                                          {"finishing_rounds", "0"}}));
}

TEST(SearchOptions, MistakesListWhatThereIs) {
  const auto error_with = [](const char* algorithm, const char* name, const char* value) {
    return error_of([&] { make_search_algorithm(algorithm, Effort::Full, 1, {{name, value}}); });
  };
  EXPECT_EQ(error_with("tabu", "seed", "1"),
            "there is no search algorithm 'tabu'; there are auto, random, grid, annealing, "
            "genetic, bayesian, differential-evolution");
  EXPECT_EQ(error_with("random", "elite", "1"),
            "the search algorithm 'random' has no option 'elite'; it has max_trials, seed");
  EXPECT_EQ(error_with("bayesian", "acquisition", "best"),
            "acquisition must be one of ucb, ei, pi, not 'best'");
  for (const char* value : {"1.5", "nan", "0.1x", ""}) {
    EXPECT_THAT(error_with("genetic", "mutation-rate", value),
                testing::StartsWith("mutation_rate must be a number from 0 to 1"));
  }
  EXPECT_ERROR(DifferentialEvolutionSearch({.population = 3}), "a whole number from 4");
  EXPECT_ERROR(SimulatedAnnealing({.cooling_rate = 1}), "below 1");
  EXPECT_ERROR(SimulatedAnnealing({.final_temperature = 200}), "must not be above");
  EXPECT_ERROR(parse_effort("lots"), "one of none, quick, full");
  EXPECT_EQ(parse_effort("quick"), Effort::Quick);
}

}  // namespace
}  // namespace minitvm::autoschedule
