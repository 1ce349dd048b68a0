#pragma once

// The graphs that a trainer runs. Their inputs are the state, the batch if there is one, and the
// learning rate as a float64. Their outputs are a float32 loss, a second scalar, and then the next
// state, except in evaluation.

#include "backend/lower/donation.h"
#include "jobs/train/update.h"

namespace minitvm::training {

enum class StepKind : uint8_t {
  /// A whole step. The second result says whether the weights were updated.
  Step,
  /// Adds a batch's gradients to sums in the state. The second result says whether the loss
  /// was finite.
  Accumulate,
  /// Updates the weights from the sums, and clears them. It takes no batch.
  Apply,
  /// Evaluates the model. The second result is the accuracy, or NaN.
  Evaluate,
};

/// The extra state that Accumulate and Apply use. The sums are over samples, so that batches of any
/// sizes, from any number of machines, add up to what one large batch gives.
StateTensors initial_sums(const Recipe& recipe);

struct StepGraph {
  ir::Module module;
  lower::Donations donations;
};

/// `objective` is null for Apply.
StepGraph make_step(const Recipe& recipe, StepKind kind, const StateTensors& state,
                    const ir::Module* objective);

}  // namespace minitvm::training
