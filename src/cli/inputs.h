#pragma once

#include <minitvm/executable.h>

#include <vector>

#include "cli/arguments.h"

namespace minitvm::cli {

/// Reads the tensors that the -i arguments give for a model's inputs, by the rules in docs/cli.md.
/// The run checks their names, types and shapes.
NamedTensors read_inputs(const Arguments& arguments, const std::vector<TensorInfo>& inputs);

/// Whether -i names a PNG or JPEG file.
bool has_pictures(const Arguments& arguments, const std::vector<TensorInfo>& inputs);

}  // namespace minitvm::cli
