#pragma once

// What a training step keeps, and how gradients change it.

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

/// Tensors that steps change where they lie. The recipe's variables come first.
using StateTensors = std::vector<io::NamedArray>;
/// The same in a graph, each at its latest value.
using StateValues = std::map<std::string, nn::Array>;

StateTensors initial_state(const Recipe& recipe);
/// It must be there.
Tensor& named(StateTensors& state, const std::string& name);

/// One step of the optimizer and of the loss scaler, from unscaled gradients and a float64 rate.
/// Gives a bool scalar: false if the loss, or gradients whose norm was taken, were not finite, in
/// which case the optimizer has changed nothing.
nn::Array update(const Recipe& recipe, StateValues& state, const nn::Arrays& gradients,
                 const nn::Array& loss, const nn::Array& lr);

nn::Array is_finite(const nn::Array& x);

/// What keeps clipping from dividing by zero, as in PyTorch.
inline constexpr double kNormEpsilon = 1e-6;

}  // namespace minitvm::training
