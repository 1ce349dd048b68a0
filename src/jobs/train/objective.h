#pragma once

#include <optional>

#include "jobs/train/batch_form.h"
#include "jobs/train/layers.h"
#include "jobs/train/losses.h"

namespace minitvm::training {

/// The model and its loss, for batches of one form.
struct Objective {
  /// Its inputs are the recipe's variables in float32 or wider, the dropout key, and the batch. Its
  /// outputs are the loss, followed in training by the next statistics, and in inference by the
  /// accuracy if there is one.
  ir::Module module;
  std::optional<LabelRule> labels;
};

/// Throws Error if such batches do not fit the model or the loss.
Objective make_objective(const Recipe& recipe, Mode mode, const BatchForm& batch);

}  // namespace minitvm::training
