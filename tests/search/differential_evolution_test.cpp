#include "jobs/search/differential_evolution.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <set>

#include "search/problems.h"
#include "support/base/containers.h"
#include "support/errors.h"

namespace minitvm::autoschedule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Options = DifferentialEvolutionOptions;
using enum Options::InitialPopulation;

class DifferentialEvolution : public testing::Test {
 protected:
  DifferentialEvolution() { problem.batch = 100; }
  ~DifferentialEvolution() override { unsetenv("MINITVM_INITIAL_POPULATION"); }

  SearchStats search(const Options& options, int64_t trials = 100000) {
    problem.calls.clear();
    problem.log.clear();
    return DifferentialEvolutionSearch(options).search(problem, problem.limits(trials));
  }

  /// So large that no trial is a known point.
  Synthetic problem{ordered(30, 1000)};
};

std::set<Point> every_trial(const Choices& choices, const Points& population, double crossover) {
  SearchRandom random(1);
  std::set<Point> trials;
  for (int i = 0; i < 500; ++i) {
    trials.insert(differential_trial(choices, population, 0, crossover, random));
  }
  return trials;
}

TEST(DifferentialTrial, EachKindOfChoiceHasItsRule) {
  using enum Choice::Kind;
  // The last slot tells who a, b and c were: a = 10, b = 20 and c = 30 give 9, and so on.
  const Choices choices{{"same", Ordered, 9},
                        {"edge", Ordered, 9},
                        {"flag", Flag, 2},
                        {"kind", Enumeration, 4},
                        {"who", Ordered, 40}};
  const Points population{{0, 4, 1, 0, 0}, {5, 0, 0, 1, 10}, {5, 3, 1, 2, 20}, {5, 8, 1, 2, 30}};
  const std::set<Point> expected{
      {5, 0, 0, 1, 9},  {5, 1, 0, 1, 11},                                      // b and c agree
      {5, 2, 0, 1, 19}, {5, 2, 0, 2, 19}, {5, 4, 0, 1, 21}, {5, 4, 0, 2, 21},  // a is the second
      {5, 7, 0, 1, 29}, {5, 7, 0, 2, 29}, {5, 8, 0, 1, 31}, {5, 8, 0, 2, 31}};
  EXPECT_EQ(every_trial(choices, population, 1), expected);
}

TEST(DifferentialTrial, ReplacesSlotsAtTheCrossoverRateAndAtLeastOne) {
  Choices choices = ordered(2, 9);
  choices.push_back({"fixed"});
  EXPECT_THAT(every_trial(choices, {{0, 0, 0}, {5, 5, 0}, {5, 5, 0}, {5, 5, 0}}, 0),
              ElementsAre(Point{0, 5, 0}, Point{5, 0, 0}));
  SearchRandom random(1);
  const Point five(1000, 5);
  const Point trial =
      differential_trial(ordered(1000, 9), {Point(1000, 0), five, five, five}, 0, 0.8, random);
  EXPECT_NEAR(std::ranges::count(trial, 5), 800, 50);
}

TEST_F(DifferentialEvolution, KeepsTheFasterHalfAndTimesItAgainAtTheEnd) {
  const SearchStats stats = search({.population = 6, .generations = 2});
  EXPECT_EQ(stats.trials, 12);
  Points points = tried(stats);
  std::ranges::sort(points, {}, problem.cost);
  EXPECT_THAT(part(problem.calls, 1), ElementsAre(part(points, 0, 6), part(points, 0, 4)));
}

TEST_F(DifferentialEvolution, TheFirstPopulationCountsAsTwoGenerations) {
  EXPECT_EQ(search({.population = 20, .generations = 5}).trials, 100);
  EXPECT_THAT(problem.logged("generation"),
              ElementsAre(testing::MatchesRegex("generation 3: [0-9]+ replaced, 20 of 20 valid, "
                                                "best .* ms, median .* ms, worst .* ms"),
                          HasSubstr("generation 4"), HasSubstr("generation 5")));
}

TEST_F(DifferentialEvolution, ShrinksItsPopulationToFit) {
  for (const auto& [trials, size] : {std::pair(320, "40"), {80, "10"}, {12, "4"}}) {
    search({}, trials);
    EXPECT_THAT(problem.log.front(), HasSubstr(std::string(" of ") + size + " valid"));
  }
}

TEST_F(DifferentialEvolution, UpdatesByGenerationIfTheProblemTakesBatches) {
  using enum Options::Update;
  const auto history = [&](Options::Update update, int64_t batch) {
    problem.batch = batch;
    return tried(search({.population = 8, .generations = 4, .update = update}));
  };
  EXPECT_EQ(history(Options::Update::Auto, 1), history(Immediate, 4));
  EXPECT_EQ(history(Options::Update::Auto, 4), history(Generation, 1));
  EXPECT_NE(history(Immediate, 1), history(Generation, 1));
}

TEST_F(DifferentialEvolution, ATrialMustBeFasterAndCloseCallsAreTimedAgain) {
  // The first eight points take 1 s. Later ones take `first`, and `again` from then on.
  const auto replaced = [&](double first, double again) {
    std::map<Point, size_t> arrivals;
    problem.cost = [&](const Point& point) {
      const auto [arrival, is_new] = arrivals.emplace(point, arrivals.size());
      return arrival->second < 8 ? 1 : is_new ? first : again;
    };
    search({.population = 4, .generations = 3});
    const auto pairs =
        std::ranges::count_if(problem.calls, [](const Points& call) { return call.size() == 2; });
    return std::pair(problem.logged("generation").at(0).substr(14, 1), pairs);
  };
  EXPECT_THAT(replaced(0.5, 0.5), testing::Pair("4", 0));
  EXPECT_THAT(replaced(1, 1), testing::Pair("0", 0));
  EXPECT_THAT(replaced(1.5, 0.5), testing::Pair("0", 0));
  EXPECT_THAT(replaced(0.99, 1.02), testing::Pair("0", 4));
  EXPECT_THAT(replaced(1.01, 0.98), testing::Pair("4", 4));
}

TEST_F(DifferentialEvolution, ALuckyTimingDoesNotWin) {
  problem.wanted = {Point(30, 0), Point(30, 1)};
  problem.cost = [lucky = true](const Point& point) mutable {
    if (point == Point(30, 0)) return std::exchange(lucky, false) ? 0.5 : 1.5;
    return point == Point(30, 1) ? 1.0 : 2.0;
  };
  EXPECT_EQ(search({.population = 4, .generations = 2}).best->point, Point(30, 1));
}

TEST_F(DifferentialEvolution, StartsFromSeedsOrFromRecords) {
  problem.start = Point(30, 7);
  problem.records = {Point(30, 8)};
  const Points random = tried(search({.population = 10, .generations = 2}));
  EXPECT_EQ(index_of(random, *problem.start), 20);  // only for the final
  EXPECT_FALSE(contains(random, problem.records[0]));

  Options options{.population = 10, .generations = 2, .initial_population = Stored};
  EXPECT_EQ(search(options).trials, 20);
  EXPECT_THAT(part(problem.timed(), 0, 2), ElementsAre(Point(30, 7), Point(30, 8)));

  options.pad_population = false;
  problem.start.reset();
  EXPECT_EQ(search(options).trials, 4);
  options.generations = 3;
  EXPECT_EQ(search(options).trials, 8);

  options.generations = 2;
  problem.records = map_each(sequence(0, 50), [](int64_t value) { return Point(30, value); });
  EXPECT_EQ(tried(search(options)), part(problem.records, 0, 20));
}

TEST_F(DifferentialEvolution, AnOptionOverridesTheEnvironmentWhichOverridesTheEffort) {
  problem.start = Point(30, 7);
  const auto starts_from_default = [&](Effort effort, const char* option = nullptr) {
    std::map<std::string, std::string> options;
    if (option != nullptr) options["initial_population"] = option;
    const auto algorithm = make_search_algorithm("differential-evolution", effort, 1, options);
    return tried(algorithm->search(problem, problem.limits(1))).front() == *problem.start;
  };
  EXPECT_FALSE(starts_from_default(Effort::Full));
  EXPECT_TRUE(starts_from_default(Effort::Quick));
  setenv("MINITVM_INITIAL_POPULATION", "stored", 1);
  EXPECT_TRUE(starts_from_default(Effort::Full));
  EXPECT_FALSE(starts_from_default(Effort::Full, "random"));
  setenv("MINITVM_INITIAL_POPULATION", "random", 1);
  EXPECT_FALSE(starts_from_default(Effort::Quick));
  EXPECT_TRUE(starts_from_default(Effort::Quick, "stored"));
  setenv("MINITVM_INITIAL_POPULATION", "best", 1);
  EXPECT_ERROR(DifferentialEvolutionSearch(),
               "MINITVM_INITIAL_POPULATION must be one of auto, random, stored, not 'best'");
}

TEST_F(DifferentialEvolution, StopsEarlyOnlyIfAskedAndStuck) {
  Options options{.population = 10, .generations = 12, .close_call = 0, .patience = 2};
  problem.cost = [](const Point&) { return 1; };
  search(options);
  EXPECT_EQ(problem.logged("generation").size(), 10);

  // Two generations fill the window, and the second and third are found stuck.
  options.min_improvement = 0.01;
  search(options);
  EXPECT_THAT(problem.logged("stopping"), ElementsAre("stopping early after generation 5"));

  problem.cost = [seconds = 1.0](const Point&) mutable { return seconds *= 0.99; };
  search(options);
  EXPECT_THAT(problem.logged("stopping"), IsEmpty());
}

TEST_F(DifferentialEvolution, LimitsCompilesToAQuantileOfTheFirstPopulations) {
  const auto limits = [&](const Options& options, double step) {
    problem.compile_limits.clear();
    problem.outcome = [step, seconds = 0.0](const Point&) mutable {
      return Measurement{.seconds = 1, .compile_seconds = seconds += step};
    };
    search(options);
    return problem.compile_limits;
  };
  EXPECT_THAT(limits({.population = 10}, 1), ElementsAre(18));
  EXPECT_THAT(limits({.population = 10, .compile_time_quantile = 0.5}, 1), ElementsAre(10));
  EXPECT_THAT(limits({.population = 10}, 0.01), ElementsAre(1));
  EXPECT_THAT(limits({.population = 10, .adapt_compile_time = false}, 1), IsEmpty());
}

TEST_F(DifferentialEvolution, FinishingPutsBackWhatCostsNothing) {
  // x0 and x2 matter. x1 is needed only beside x3, which is not needed at all.
  problem = Synthetic(ordered(4, 1000));
  problem.start = {0, 0, 0, 0};
  problem.wanted = {{5, 5, 5, 5}};
  problem.cost = [](const Point& p) { return p[0] == 5 && p[2] == 5 && p[1] >= p[3] ? 1 : 2; };
  const auto winner = [&](int64_t rounds) {
    return search({.population = 4, .generations = 2, .finishing_rounds = rounds}).best->point;
  };
  EXPECT_EQ(winner(0), (Point{5, 5, 5, 5}));
  EXPECT_EQ(winner(1), (Point{5, 5, 5, 0}));
  EXPECT_EQ(winner(9), (Point{5, 0, 5, 0}));
  EXPECT_THAT(problem.logged("finishing"),
              ElementsAre(HasSubstr("put back x3"), HasSubstr("x1"), HasSubstr("nothing")));
}

}  // namespace
}  // namespace minitvm::autoschedule
