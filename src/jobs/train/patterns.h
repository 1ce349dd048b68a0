#pragma once

// Choosing weights by the patterns in `freeze` and `only`.

#include <minitvm/train.h>

#include "support/base/containers.h"

namespace minitvm::training {

using Names = std::vector<std::string>;

bool matches_any(const Names& patterns, std::string_view name);

/// Gives the positions of the candidates that the patterns leave to be trained. Each has one name
/// or more. Throws Error, calling a candidate a `noun`, if a pattern matches none.
Ints chosen_by_patterns(const std::vector<Names>& candidates, const TrainOptions& options,
                        std::string_view noun);

/// The aliases of the weights that have one, by name.
std::map<std::string, std::string> aliases_of(const Graph& graph);

/// Quotes the first few names, and counts the rest.
std::string some_of(const Names& names);

}  // namespace minitvm::training
