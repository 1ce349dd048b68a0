#pragma once

// The graphs that a trainer runs. Each takes the state, any batch, and the learning rate as a
// float64. Each gives a float32 loss, a second scalar, and unless it evaluates, the next state.

#include "backend/lower/donation.h"
#include "jobs/train/update.h"

namespace minitvm::training {

enum class Job : uint8_t {
  /// A whole step. The second result says whether the weights were updated.
  Step,
  /// Adds a batch's gradients to sums in the state. The second result says whether the loss
  /// was finite.
  Accumulate,
  /// Updates the weights from the sums, and clears them. It takes no batch.
  Apply,
  /// The second result is the accuracy, or NaN.
  Evaluate,
};

/// The further state of Accumulate and Apply. Sums are over samples, so that batches of any sizes,
/// from any number of machines, add up to what one large batch gives.
StateTensors initial_sums(const Recipe& recipe);

struct StepGraph {
  ir::Module module;
  lower::Donations donations;
};

/// `objective` is null for Apply.
StepGraph make_step(const Recipe& recipe, Job job, const StateTensors& state,
                    const ir::Module* objective);

}  // namespace minitvm::training
