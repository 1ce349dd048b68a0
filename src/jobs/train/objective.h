#pragma once

#include <optional>

#include "jobs/train/layers.h"
#include "jobs/train/losses.h"
#include "jobs/train/recipe.h"

namespace minitvm::training {

/// The model and its loss, for batches of one shape.
struct Objective {
  /// Takes the recipe's variables, in float32 or wider; the key of dropout; and the batch. Gives
  /// the loss, and then in training the next statistics, or at inference any accuracy.
  ir::Module module;
  std::optional<LabelRule> labels;
};

/// The recipe's arrays in a batch, as if it had `rows` samples.
std::vector<TensorInfo> infos_of(const Recipe& recipe, const NamedTensors& batch, int64_t rows);

/// `batch` describes the recipe's arrays. Throws Error if they do not fit the model or the loss.
Objective make_objective(const Recipe& recipe, Mode mode, const std::vector<TensorInfo>& batch);

}  // namespace minitvm::training
