#pragma once

#include <minitvm/executable.h>

#include <map>
#include <string>
#include <vector>

namespace minitvm::precision {

/// Compiles a model without the cache, so that each kernel names only the nodes of its products.
Executable compile_for_timing(const Graph& graph, const CompileOptions& options);

/// The seconds of each node that multiplies. The rest of the model's time is under the empty name.
using LayerTimes = std::map<std::string, double>;

/// Profiles such builds in turns.
std::vector<LayerTimes> layer_times(const std::vector<Executable>& builds,
                                    const NamedTensors& inputs);

}  // namespace minitvm::precision
