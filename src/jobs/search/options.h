#pragma once

#include <minitvm/search_algorithms.h>

#include <string_view>

#include "support/base/option.h"

namespace minitvm::autoschedule {

OptionTable options_of(RandomSearchOptions& o);
OptionTable options_of(GridSearchOptions& o);
OptionTable options_of(AnnealingOptions& o);
OptionTable options_of(GeneticOptions& o);
OptionTable options_of(BayesianOptions& o);
OptionTable options_of(DifferentialEvolutionOptions& o);
OptionTable options_of(CostModelOptions& o);

Option effort_option(Effort& effort);

/// Parses "none", "quick" or "full".
Effort parse_effort(std::string_view name);

/// Sets one of the options above from text, or throws an Error that says what it must be.
void set_parameter(const Option& option, std::string_view text);

/// Returns the choice that MINITVM_INITIAL_POPULATION names, or else `otherwise`.
DifferentialEvolutionOptions::InitialPopulation initial_population_or(
    DifferentialEvolutionOptions::InitialPopulation otherwise);

}  // namespace minitvm::autoschedule
