#pragma once

#include <minitvm/precision.h>

namespace minitvm::jobs {

/// Converts the graph for compiling with `options`. The costs are those of their target, and
/// generated samples have their sizes. `inputs` is the sample if the config has none.
Graph in_precision(const Graph& graph, precision::PrecisionConfig config,
                   const CompileOptions& options, const NamedTensors& inputs = {});

}  // namespace minitvm::jobs
