// The algorithms by name, and their sizes at each effort.

#include <minitvm/search_algorithms.h>

#include <algorithm>

#include "jobs/search/options.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::autoschedule {
namespace {

using Settings = std::map<std::string, std::string>;

/// Every quick profile comes to about this many trials.
constexpr int64_t kQuickTrials = 160;

RandomSearchOptions quick_random() { return {.max_trials = kQuickTrials}; }
GridSearchOptions quick_grid() { return {.max_trials = kQuickTrials}; }
AnnealingOptions quick_annealing() { return {.cooling_rate = 0.75, .steps_per_temperature = 5}; }
GeneticOptions quick_genetic() { return {.population = 20, .generations = 8, .elite = 2}; }
BayesianOptions quick_bayesian() {
  return {.max_trials = kQuickTrials, .initial_points = 10, .candidates = 128};
}
DifferentialEvolutionOptions quick_evolution() {
  using enum DifferentialEvolutionOptions::InitialPopulation;
  return {.population = 20, .generations = 8, .initial_population = initial_population_or(Stored)};
}
CostModelOptions quick_cost_model() {
  return {.max_trials = kQuickTrials, .candidates = 128, .finalists = 3};
}

struct Entry {
  std::string name;
  /// The algorithm's options, by name.
  Settings defaults;
  std::function<std::shared_ptr<SearchAlgorithm>(Effort, const Settings&)> make;
};

template <class Algorithm, class Options>
Entry entry(const std::string& name, Options (*quick)()) {
  const auto make = [quick](Effort effort, const Settings& settings) {
    Options options = effort == Effort::Quick ? quick() : Options{};
    for (const Option& option : options_of(options)) {
      if (settings.contains(option.name)) set_parameter(option, settings.at(option.name));
    }
    return std::make_shared<Algorithm>(options);
  };
  return {name, option_key(Options{}), make};
}

std::vector<Entry> catalogue() {
  return {entry<CostModelSearch>("auto", quick_cost_model),
          entry<RandomSearch>("random", quick_random),
          entry<GridSearch>("grid", quick_grid),
          entry<SimulatedAnnealing>("annealing", quick_annealing),
          entry<GeneticAlgorithm>("genetic", quick_genetic),
          entry<BayesianOptimization>("bayesian", quick_bayesian),
          entry<DifferentialEvolutionSearch>("differential-evolution", quick_evolution)};
}

Entry entry_named(std::string_view name) {
  for (const Entry& entry : catalogue()) {
    if (entry.name == name) return entry;
  }
  fail("there is no search algorithm '{}'; there are {}{}", name, join(search_algorithm_names()),
       suggestion(name, search_algorithm_names()));
}

class NoSearch : public SearchAlgorithm {
 public:
  using SearchAlgorithm::SearchAlgorithm;

 private:
  void run(SearchSession& /*session*/) override {}
};

}  // namespace

std::vector<std::string> search_algorithm_names() {
  return map_each(catalogue(), [](const Entry& entry) { return entry.name; });
}

std::shared_ptr<SearchAlgorithm> make_search_algorithm(std::string_view name, Effort effort,
                                                       uint64_t seed, const Settings& options) {
  const Entry entry = entry_named(name);
  Settings settings{{"seed", std::to_string(seed)}};
  for (const auto& [given, value] : options) {
    std::string option = given;
    std::ranges::replace(option, '-', '_');
    if (!entry.defaults.contains(option)) {
      const auto options = map_each(entry.defaults, [](const auto& each) { return each.first; });
      fail("the search algorithm '{}' has no option '{}'; it has {}{}", name, given, join(options),
           suggestion(given, options));
    }
    settings[option] = value;
  }
  // Even with nothing to search, a bad option is reported.
  std::shared_ptr<SearchAlgorithm> algorithm = entry.make(effort, settings);
  return effort == Effort::None ? std::make_shared<NoSearch>(entry.name) : algorithm;
}

}  // namespace minitvm::autoschedule
