#include "jobs/search/options.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

OptionTraits whole_from(int least) {
  constexpr int kMost = 1'000'000;
  return {.range = OptionRange{double(least), kMost,
                               fmt::format("a whole number from {} to {}", least, kMost)}};
}

OptionTraits fraction() { return {.range = OptionRange{0, 1, "a number from 0 to 1"}}; }

OptionTraits positive() {
  return {.range = OptionRange{.least = above(0).least, .text = "a number above 0"}};
}

Option seed_option(uint64_t& seed) {
  return {"seed",
          &seed,
          "The seed of the search",
          {.range = OptionRange{.least = 0, .text = "a whole number that is not negative"}}};
}

Option max_trials_option(int64_t& trials) {
  return {"max_trials", &trials, "The most candidates to measure, or 0 for no limit",
          whole_from(0)};
}

Option generations_option(int64_t& generations) {
  return {"generations", &generations, "The most generations, or 0 for no limit", whole_from(0)};
}

Option candidates_option(int64_t& candidates) {
  return {"candidates", &candidates, "The number of points that are ranked for each batch",
          whole_from(1)};
}

Option initial_population_option(std::string name,
                                 DifferentialEvolutionOptions::InitialPopulation& member) {
  return {std::move(name), one_of(member, {"auto", "random", "stored"}),
          "Where the first population comes from"};
}

}  // namespace

void set_parameter(const Option& option, std::string_view text) {
  if (option.try_set(text)) return;
  const std::string words = option.words().empty() ? "false, true" : join(option.words());
  fail("{} must be {}, not '{}'", option.name,
       option.traits.range ? option.traits.range->text : "one of " + words, text);
}

Option effort_option(Effort& effort) {
  return {"effort",
          one_of(effort, {"none", "quick", "full"}),
          "How long the algorithm searches",
          {.placeholder = "EFFORT"}};
}

Effort parse_effort(std::string_view name) {
  Effort effort = Effort::Full;
  set_parameter(effort_option(effort), name);
  return effort;
}

OptionTable options_of(RandomSearchOptions& o) {
  return {seed_option(o.seed), max_trials_option(o.max_trials)};
}

OptionTable options_of(GridSearchOptions& o) { return {max_trials_option(o.max_trials)}; }

OptionTable options_of(AnnealingOptions& o) {
  const OptionRange below_one{above(0).least, std::nextafter(1.0, 0.0),
                              "a number above 0 and below 1"};
  return {
      seed_option(o.seed),
      {"initial_temperature", &o.initial_temperature, "The temperature at the start", positive()},
      {"final_temperature", &o.final_temperature, "The temperature at the end", positive()},
      {"cooling_rate",
       &o.cooling_rate,
       "The factor by which the temperature falls",
       {.range = below_one}},
      {"steps_per_temperature", &o.steps_per_temperature, "The number of steps at each temperature",
       whole_from(1)}};
}

OptionTable options_of(GeneticOptions& o) {
  return {seed_option(o.seed),
          {"population", &o.population, "The size of a generation", whole_from(2)},
          generations_option(o.generations),
          {"mutation_rate", &o.mutation_rate, "The chance that each slot mutates", fraction()},
          {"crossover_rate", &o.crossover_rate, "The chance that parents are crossed", fraction()},
          {"elite", &o.elite, "How many of the fastest members survive unchanged", whole_from(0)},
          {"tournament", &o.tournament, "How many members compete to be a parent", whole_from(1)}};
}

OptionTable options_of(BayesianOptions& o) {
  return {seed_option(o.seed),
          max_trials_option(o.max_trials),
          {"initial_points", &o.initial_points,
           "The number of random points before the model is used", whole_from(1)},
          {"acquisition", one_of(o.acquisition, {"ucb", "ei", "pi"}), "The acquisition function"},
          {"exploration_weight",
           &o.exploration_weight,
           "How much uncertain points are favoured",
           {.range = OptionRange{.least = 0, .text = "a number that is not negative"}}},
          candidates_option(o.candidates)};
}

OptionTable options_of(DifferentialEvolutionOptions& o) {
  return {seed_option(o.seed),
          {"population", &o.population, "The size of a generation", whole_from(4)},
          generations_option(o.generations),
          {"crossover_rate", &o.crossover_rate, "The chance that a slot comes from the mutant",
           fraction()},
          {"update", one_of(o.update, {"auto", "immediate", "generation"}),
           "When a faster trial replaces its parent"},
          initial_population_option("initial_population", o.initial_population),
          {"pad_population", &o.pad_population, "Fill a stored start with random points"},
          {"close_call", &o.close_call,
           "A trial within this fraction of its parent's time is timed again", fraction()},
          {"min_improvement", &o.min_improvement,
           "The search stops once it gains less than this fraction", fraction()},
          {"patience", &o.patience, "The number of generations over which that gain is measured",
           whole_from(1)},
          {"adapt_compile_time", &o.adapt_compile_time, "Limit the time of later compiles"},
          {"compile_time_quantile", &o.compile_time_quantile,
           "That limit, as a quantile of the first compile times", fraction()},
          {"min_compile_seconds", &o.min_compile_seconds, "The least that the limit may be",
           positive()},
          {"finishing_rounds", &o.finishing_rounds, "The number of rounds that simplify the winner",
           whole_from(0)}};
}

OptionTable options_of(CostModelOptions& o) {
  return {seed_option(o.seed),
          max_trials_option(o.max_trials),
          candidates_option(o.candidates),
          {"finalists", &o.finalists, "How many of the fastest are timed again to pick the result",
           whole_from(0)}};
}

DifferentialEvolutionOptions::InitialPopulation initial_population_or(
    DifferentialEvolutionOptions::InitialPopulation otherwise) {
  using enum DifferentialEvolutionOptions::InitialPopulation;
  constexpr const char* kVariable = "MINITVM_INITIAL_POPULATION";
  auto named = Auto;
  if (const char* text = std::getenv(kVariable); text != nullptr && *text != '\0') {
    set_parameter(initial_population_option(kVariable, named), text);
  }
  return named == Auto ? otherwise : named;
}

}  // namespace minitvm::autoschedule
