#pragma once

// Decides which of a recipe's weights are trained, which are running statistics, and which are
// tied.

#include "jobs/train/recipe.h"

namespace minitvm::training {

/// Fills in the recipe's lists of weights and its notes on them. Throws Error if nothing is left to
/// train.
void select_weights(Recipe& recipe);

/// The recipe as it is if patterns match no alias, and no weights are tied.
Recipe by_own_names(Recipe recipe);

/// The recipe with some of its `constants` moved to the weights that are trained.
Recipe also_training(Recipe recipe, const Ints& constants);

}  // namespace minitvm::training
