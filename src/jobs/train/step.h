#pragma once

// The graphs that a trainer runs. Their inputs are the state, the batch if there is one, and a
// float64: the learning rate, or for Accumulate the weight of the batch's mean. Their outputs are a
// float32 loss, a second scalar, and then the next state, except in evaluation.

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

inline bool uses_sums(StepKind kind) {
  return kind == StepKind::Accumulate || kind == StepKind::Apply;
}

/// Gives the tensors that a step of this kind takes before its batch.
inline StateTensors state_for(StepKind kind, const StateTensors& state, const StateTensors& sums) {
  return uses_sums(kind) ? joined(state, sums) : state;
}

/// The sum of the weights of the batches that have been accumulated.
inline constexpr const char* kCountSum = "sum:count";

/// The extra state that Accumulate and Apply use. Each batch is weighted by how much its loss is
/// the mean of, so that batches of any sizes, from any number of machines, add up to what one large
/// batch gives.
StateTensors initial_sums(const Recipe& recipe);

struct StepGraph {
  ir::Module module;
  lower::Donations donations;
};

/// `objective` is null for Apply.
StepGraph make_step(const Recipe& recipe, StepKind kind, const StateTensors& state,
                    const ir::Module* objective);

}  // namespace minitvm::training
