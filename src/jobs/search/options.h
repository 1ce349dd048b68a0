#pragma once

#include <minitvm/search_algorithms.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::autoschedule {

/// A field of an options struct, as text. It refers to the struct.
struct Option {
  std::string name;
  std::string value;
  /// What a value must be, such as "a number from 0 to 1".
  std::string expected;
  /// False, with the field unchanged, if the text is not as expected.
  std::function<bool(std::string_view)> parse;

  void set(std::string_view text) const;
};

std::vector<Option> options_of(RandomSearchOptions& options);
std::vector<Option> options_of(GridSearchOptions& options);
std::vector<Option> options_of(AnnealingOptions& options);
std::vector<Option> options_of(GeneticOptions& options);
std::vector<Option> options_of(BayesianOptions& options);
std::vector<Option> options_of(DifferentialEvolutionOptions& options);
std::vector<Option> options_of(CostModelOptions& options);

/// Throws Error if a field is out of range.
template <class Options>
Options checked(Options options) {
  for (const Option& option : options_of(options)) option.set(option.value);
  return options;
}

/// What MINITVM_INITIAL_POPULATION says, or else `otherwise`.
DifferentialEvolutionOptions::InitialPopulation initial_population_or(
    DifferentialEvolutionOptions::InitialPopulation otherwise);

}  // namespace minitvm::autoschedule
