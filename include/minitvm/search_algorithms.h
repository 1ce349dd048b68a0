#pragma once

#include <minitvm/search.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::autoschedule {

/// The effort chooses the default sizes of every algorithm, such as its population.
enum class Effort : uint8_t { None, Quick, Full };

/// Random numbers that are the same with any standard library.
class SearchRandom {
 public:
  explicit SearchRandom(uint64_t seed) : state_(seed) {}

  /// Returns a number from 0 to count - 1.
  int64_t below(int64_t count);
  /// Returns a number that is at least 0, and less than 1.
  double uniform();
  bool chance(double probability) { return uniform() < probability; }
  Point point(const std::vector<Choice>& choices);

 private:
  uint64_t next();

  uint64_t state_;
};

/// An algorithm's view of one search. It keeps the limits, and remembers what has been measured.
/// Times are in seconds, and infinite for a point that is not valid or came too late to be
/// measured.
class SearchSession {
 public:
  SearchSession(const SearchSession&) = delete;
  SearchSession& operator=(const SearchSession&) = delete;
  ~SearchSession();

  const std::vector<Choice>& choices() const;
  int64_t batch_size() const;
  const std::optional<Point>& default_point() const;
  const std::vector<Point>& seeds() const;
  /// Returns the stored records that are points of this space.
  const std::vector<Point>& stored() const;
  /// These two remember the problem's answer, so it is asked only once for each point.
  const std::string& identity(const Point& point);
  double estimate(const Point& point);
  void limit_compile_time(double seconds);

  /// A point that is known, or stands for the same candidate as a known one, costs no trial.
  double measure(const Point& point);
  std::vector<double> measure_batch(const std::vector<Point>& points);
  /// Times known points again, side by side, which takes time but no trials. Gives the new times of
  /// as many of the first points as there is time for. A point's time is the median of its timings.
  std::vector<double> retime(const std::vector<Point>& points);

  /// Returns a point's measurement if there is one, without measuring.
  std::optional<Measurement> find(const Point& point);
  /// Returns a trial for each candidate that has been measured, starting with the earlier searches.
  const std::vector<Trial>& known() const;
  /// The point that was chosen, or else the fastest.
  std::optional<Trial> best() const;
  /// Makes a known, valid point the search's result.
  void choose(const Point& point);

  /// Whether a limit is reached, the space is exhausted, or only known points are being proposed.
  bool is_done();
  int64_t trials() const;
  /// Estimates how many more trials the limits allow, at the pace so far.
  int64_t trials_left() const;
  /// Sets aside trials and retimings for the algorithm's last phase, up to a quarter of each limit.
  /// The next call replaces the reservation.
  void reserve(int64_t trials, int64_t retimings);

  SearchRandom& random();
  void log(const std::string& line) const;

 private:
  friend class SearchAlgorithm;
  SearchSession(SearchProblem& problem, const SearchLimits& limits, uint64_t seed);
  /// Times the result against the default point, which it has to beat to stay the result.
  void hold_final();
  SearchStats stats() const;

  struct State;
  std::unique_ptr<State> state_;
};

/// To plug in an algorithm of your own, override `run`.
class SearchAlgorithm {
 public:
  /// A `max_trials` above 0 holds for every search, besides its own limits.
  explicit SearchAlgorithm(std::string name, uint64_t seed = 42, int64_t max_trials = 0);
  virtual ~SearchAlgorithm() = default;

  /// Each search starts afresh, from the same seed.
  SearchStats search(SearchProblem& problem, const SearchLimits& limits = {});
  /// Returns the statistics of the last search.
  const SearchStats& get_stats() const { return stats_; }
  const std::string& name() const { return name_; }

 protected:
  /// Measures points, until the session is done at the latest.
  virtual void run(SearchSession& session) = 0;

 private:
  std::string name_;
  uint64_t seed_;
  int64_t max_trials_;
  SearchStats stats_;
};

// In the options below, a `max_trials` or `generations` of 0 leaves it to the search's limits.
// Constructors throw Error if an option is out of range.

struct RandomSearchOptions {
  uint64_t seed = 42;
  int64_t max_trials = 0;
};

/// Draws points uniformly, without replacement.
class RandomSearch : public SearchAlgorithm {
 public:
  explicit RandomSearch(const RandomSearchOptions& options = {});

 private:
  void run(SearchSession& session) override;
};

struct GridSearchOptions {
  int64_t max_trials = 0;
};

/// Visits every point, in an order that covers the space evenly even if the search ends early.
class GridSearch : public SearchAlgorithm {
 public:
  explicit GridSearch(const GridSearchOptions& options = {});

 private:
  void run(SearchSession& session) override;
};

struct AnnealingOptions {
  uint64_t seed = 42;
  /// At temperature T, a step that is T percent slower is taken with probability 1 / e.
  double initial_temperature = 100;
  double final_temperature = 0.01;
  double cooling_rate = 0.95;
  int64_t steps_per_temperature = 100;
};

/// Walks from neighbour to neighbour. It cools faster if the limits would cut it short.
class SimulatedAnnealing : public SearchAlgorithm {
 public:
  explicit SimulatedAnnealing(const AnnealingOptions& options = {});

 private:
  void run(SearchSession& session) override;
  AnnealingOptions options_;
};

struct GeneticOptions {
  uint64_t seed = 42;
  int64_t population = 50;
  int64_t generations = 0;
  /// The chance that each slot of a child mutates.
  double mutation_rate = 0.1;
  double crossover_rate = 0.8;
  /// The number of fastest members that enter the next generation unchanged.
  int64_t elite = 5;
  int64_t tournament = 3;
};

class GeneticAlgorithm : public SearchAlgorithm {
 public:
  explicit GeneticAlgorithm(const GeneticOptions& options = {});

 private:
  void run(SearchSession& session) override;
  GeneticOptions options_;
};

struct BayesianOptions {
  enum class Acquisition : uint8_t {
    UpperConfidenceBound,
    ExpectedImprovement,
    ProbabilityOfImprovement,
  };

  uint64_t seed = 42;
  int64_t max_trials = 0;
  /// The number of random points that are measured before the model is used.
  int64_t initial_points = 20;
  Acquisition acquisition = Acquisition::UpperConfidenceBound;
  /// UCB's weight on the deviation. For EI and PI, the margin that an improvement must exceed, in
  /// standard deviations of the log times.
  double exploration_weight = 0.1;
  /// How many points are ranked for each batch.
  int64_t candidates = 256;
};

/// Fits a Gaussian process to the logarithm of the time.
class BayesianOptimization : public SearchAlgorithm {
 public:
  explicit BayesianOptimization(const BayesianOptions& options = {});

 private:
  void run(SearchSession& session) override;
  BayesianOptions options_;
};

struct DifferentialEvolutionOptions {
  enum class Update : uint8_t {
    Auto,  // by generation if the problem measures in batches
    Immediate,
    Generation,
  };
  enum class InitialPopulation : uint8_t {
    Auto,    // what MINITVM_INITIAL_POPULATION says, or else Random
    Random,  // the seeds, and random points
    Stored,  // the default point, and the best stored records
  };

  uint64_t seed = 42;
  int64_t population = 40;
  /// The first population counts as two generations.
  int64_t generations = 40;
  double crossover_rate = 0.8;
  Update update = Update::Auto;
  InitialPopulation initial_population = InitialPopulation::Auto;
  /// Whether random points fill a stored start up to twice the population, and not just to four.
  bool pad_population = true;
  /// A trial whose time is within this fraction of its parent's is timed again beside it.
  double close_call = 0.03;
  /// The search stops once the best time has improved by less than this fraction over `patience`
  /// generations, `patience` times in a row. With 0 it never stops early.
  double min_improvement = 0;
  int64_t patience = 3;
  /// Later compiles are limited to this quantile of the first population's compile times, but to
  /// no less than `min_compile_seconds`.
  bool adapt_compile_time = true;
  double compile_time_quantile = 0.9;
  double min_compile_seconds = 1;
  /// Each round puts the winner's choices back to their defaults, where that costs no speed.
  int64_t finishing_rounds = 0;
};

class DifferentialEvolutionSearch : public SearchAlgorithm {
 public:
  explicit DifferentialEvolutionSearch(const DifferentialEvolutionOptions& options = {});

 private:
  void run(SearchSession& session) override;
  DifferentialEvolutionOptions options_;
};

struct CostModelOptions {
  uint64_t seed = 42;
  int64_t max_trials = 0;
  /// How many points are ranked for each batch.
  int64_t candidates = 256;
  /// How many of the fastest are timed again, side by side, to pick the result.
  int64_t finalists = 4;
};

/// The algorithm named "auto". It ranks candidates by a model that starts from the problem's
/// estimate, and learns from the measurements.
class CostModelSearch : public SearchAlgorithm {
 public:
  explicit CostModelSearch(const CostModelOptions& options = {});

 private:
  void run(SearchSession& session) override;
  CostModelOptions options_;
};

/// Returns "auto", "random", "grid", "annealing", "genetic", "bayesian" and
/// "differential-evolution".
std::vector<std::string> search_algorithm_names();
/// Options are named as the fields above are. Throws Error, listing what there is, if a name is
/// unknown or a value is bad.
std::shared_ptr<SearchAlgorithm> make_search_algorithm(
    std::string_view name, Effort effort = Effort::Full, uint64_t seed = 42,
    const std::map<std::string, std::string>& options = {});

}  // namespace minitvm::autoschedule
