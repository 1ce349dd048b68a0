#pragma once

#include <minitvm/executable.h>

#include <vector>

namespace minitvm::precision {

using Runs = std::vector<NamedTensors>;

/// Splits arrays that hold several samples along their first axis into the inputs of one run each.
/// An array that fits its input only as a whole, such as a vector of settings, goes to every run.
Runs runs_in(const NamedTensors& arrays, const std::vector<TensorInfo>& inputs,
             const CompileOptions& options);

}  // namespace minitvm::precision
