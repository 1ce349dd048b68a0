#include "jobs/search/options.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <limits>
#include <utility>

#include "jobs/search/catalogue.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

template <class T>
Option number(std::string name, T& field, T least, T most, std::string expected) {
  return {std::move(name), fmt::to_string(field), std::move(expected),
          [&field, least, most](std::string_view text) {
            T value{};
            const auto [end, error] =
                std::from_chars(text.data(), text.data() + text.size(), value);
            const bool is_number = error == std::errc() && end == text.data() + text.size();
            if (!(is_number && least <= value && value <= most)) return false;
            field = value;
            return true;
          }};
}

Option seed(uint64_t& field) {
  return number<uint64_t>("seed", field, 0, UINT64_MAX, "a whole number that is not negative");
}

Option count(std::string name, int64_t& field, int64_t least) {
  constexpr int64_t kMost = 1'000'000;
  return number(std::move(name), field, least, kMost,
                fmt::format("a whole number from {} to {}", least, kMost));
}

Option fraction(std::string name, double& field) {
  return number(std::move(name), field, 0.0, 1.0, "a number from 0 to 1");
}

Option positive(std::string name, double& field) {
  using Limits = std::numeric_limits<double>;
  return number(std::move(name), field, Limits::min(), Limits::max(), "a number above 0");
}

/// `words` are in the order of the type's values.
template <class T>
Option word(std::string name, T& field, const std::vector<std::string>& words) {
  const auto place = static_cast<size_t>(field);
  return {std::move(name), place < words.size() ? words[place] : std::to_string(place),
          "one of " + join(words), [&field, words](std::string_view text) {
            if (!contains(words, text)) return false;
            field = static_cast<T>(index_of(words, text));
            return true;
          }};
}

Option flag(std::string name, bool& field) {
  return word(std::move(name), field, {"false", "true"});
}

Option initial_population(std::string name,
                          DifferentialEvolutionOptions::InitialPopulation& field) {
  return word(std::move(name), field, {"auto", "random", "stored"});
}

Option effort_option(Effort& field) { return word("the effort", field, {"none", "quick", "full"}); }

}  // namespace

void Option::set(std::string_view text) const {
  if (!parse(text)) fail("{} must be {}, not '{}'", name, expected, text);
}

Effort parse_effort(std::string_view name) {
  Effort effort = Effort::Full;
  effort_option(effort).set(name);
  return effort;
}

std::vector<Option> options_of(RandomSearchOptions& options) {
  return {seed(options.seed), count("max_trials", options.max_trials, 0)};
}

std::vector<Option> options_of(GridSearchOptions& options) {
  return {count("max_trials", options.max_trials, 0)};
}

std::vector<Option> options_of(AnnealingOptions& options) {
  using Limits = std::numeric_limits<double>;
  return {seed(options.seed), positive("initial_temperature", options.initial_temperature),
          positive("final_temperature", options.final_temperature),
          number("cooling_rate", options.cooling_rate, Limits::min(), 1 - Limits::epsilon(),
                 "a number above 0 and below 1"),
          count("steps_per_temperature", options.steps_per_temperature, 1)};
}

std::vector<Option> options_of(GeneticOptions& options) {
  return {seed(options.seed),
          count("population", options.population, 2),
          count("generations", options.generations, 0),
          fraction("mutation_rate", options.mutation_rate),
          fraction("crossover_rate", options.crossover_rate),
          count("elite", options.elite, 0),
          count("tournament", options.tournament, 1)};
}

std::vector<Option> options_of(BayesianOptions& options) {
  return {seed(options.seed),
          count("max_trials", options.max_trials, 0),
          count("initial_points", options.initial_points, 1),
          word("acquisition", options.acquisition, {"ucb", "ei", "pi"}),
          number("exploration_weight", options.exploration_weight, 0.0,
                 std::numeric_limits<double>::max(), "a number that is not negative"),
          count("candidates", options.candidates, 1)};
}

std::vector<Option> options_of(DifferentialEvolutionOptions& options) {
  return {seed(options.seed),
          count("population", options.population, 4),
          count("generations", options.generations, 0),
          fraction("crossover_rate", options.crossover_rate),
          word("update", options.update, {"auto", "immediate", "generation"}),
          initial_population("initial_population", options.initial_population),
          flag("pad_population", options.pad_population),
          fraction("close_call", options.close_call),
          fraction("min_improvement", options.min_improvement),
          count("patience", options.patience, 1),
          flag("adapt_compile_time", options.adapt_compile_time),
          fraction("compile_time_quantile", options.compile_time_quantile),
          positive("min_compile_seconds", options.min_compile_seconds),
          count("finishing_rounds", options.finishing_rounds, 0)};
}

std::vector<Option> options_of(CostModelOptions& options) {
  return {seed(options.seed), count("max_trials", options.max_trials, 0),
          count("candidates", options.candidates, 1), count("finalists", options.finalists, 0)};
}

DifferentialEvolutionOptions::InitialPopulation initial_population_or(
    DifferentialEvolutionOptions::InitialPopulation otherwise) {
  using enum DifferentialEvolutionOptions::InitialPopulation;
  constexpr const char* kVariable = "MINITVM_INITIAL_POPULATION";
  auto named = Auto;
  if (const char* text = std::getenv(kVariable); text != nullptr && *text != '\0') {
    initial_population(kVariable, named).set(text);
  }
  return named == Auto ? otherwise : named;
}

}  // namespace minitvm::autoschedule
