#pragma once

// The state of a training step, and how the optimizer changes it.

#include <map>
#include <string>
#include <vector>

#include "graph/nn/array.h"
#include "jobs/train/recipe.h"
#include "support/io/npz.h"

namespace minitvm::training {

/// Weights have their own names, and the rest of the state has names with a colon.
inline constexpr const char* kBatchCount = "count:batches";
inline constexpr const char* kLossScale = "scaler:scale";
inline constexpr const char* kGoodSteps = "scaler:good_steps";

/// The tensors that steps update in place. The recipe's variables come first.
using StateTensors = std::vector<io::NamedArray>;
/// The state inside a graph that is being built, with each tensor's latest value.
using StateValues = std::map<std::string, nn::Array>;

StateTensors initial_state(const Recipe& recipe);
/// The tensor with this name, which must be in the state.
Tensor& named(StateTensors& state, std::string_view name);

/// Builds one step of the optimizer and of the loss scaler, from unscaled gradients and a float64
/// learning rate. The result is a bool scalar. It is false if the loss was not finite, or if
/// clipping or mixed precision needed the gradients' norm and that was not. The optimizer then
/// changes nothing.
nn::Array update(const Recipe& recipe, StateValues& state, const nn::Arrays& gradients,
                 const nn::Array& loss, const nn::Array& lr);

}  // namespace minitvm::training
