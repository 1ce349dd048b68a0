#pragma once

#include <optional>

#include "jobs/train/layers.h"
#include "jobs/train/losses.h"
#include "jobs/train/recipe.h"

namespace minitvm::training {

/// The model and its loss, for batches of one shape.
struct Objective {
  /// Its inputs are the recipe's variables in float32 or wider, the dropout key, and the batch. Its
  /// outputs are the loss, followed in training by the next statistics, and in inference by the
  /// accuracy if there is one.
  ir::Module module;
  std::optional<LabelRule> labels;
};

/// The types and shapes of the recipe's arrays in a batch, as if it had `rows` samples.
std::vector<TensorInfo> infos_of(const Recipe& recipe, const NamedTensors& batch, int64_t rows);

/// `batch` describes the recipe's arrays. Throws Error if they do not fit the model or the loss.
Objective make_objective(const Recipe& recipe, Mode mode, const std::vector<TensorInfo>& batch);

}  // namespace minitvm::training
