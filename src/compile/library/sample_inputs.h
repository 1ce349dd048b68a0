#pragma once

#include <minitvm/executable.h>

#include <map>
#include <string>
#include <vector>

namespace minitvm {

/// Returns `given`, with a generated tensor for each of `inputs` that it lacks. BenchOptions
/// describes how they are made.
NamedTensors with_sample_inputs(NamedTensors given, const std::vector<TensorInfo>& inputs,
                                const std::map<std::string, Shape>& shapes = {},
                                const std::map<std::string, int64_t>& dims = {});

std::map<std::string, Shape> shapes_of(const NamedTensors& tensors);

}  // namespace minitvm
