#pragma once

#include <minitvm/precision.h>

namespace minitvm::jobs {

/// The graph converted for compiling with `options`: their target is the one whose costs count, and
/// their sizes are those of generated samples. `inputs` is the sample if the config has none.
Graph in_precision(const Graph& graph, precision::PrecisionConfig config,
                   const CompileOptions& options, const NamedTensors& inputs = {});

}  // namespace minitvm::jobs
