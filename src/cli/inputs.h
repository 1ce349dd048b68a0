#pragma once

#include <minitvm/executable.h>

#include <vector>

#include "cli/arguments.h"

namespace minitvm::cli {

/// The tensors that the -i arguments give for a model's inputs, by the rules in docs/cli.md.
/// Whether their names, types and shapes fit is left for the run to say.
NamedTensors read_inputs(const Arguments& arguments, const std::vector<TensorInfo>& inputs);

}  // namespace minitvm::cli
