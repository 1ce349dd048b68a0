#pragma once

#include <minitvm/tune.h>

#include "jobs/tune/model.h"

namespace minitvm::tuning {

/// Does this MPI rank's part of `tune`. Only rank 0 needs the graph, so it may be null on the
/// others.
TuneResult tune_on_this_rank(const Graph* graph, const TuneOptions& options);

/// Tunes a model as it runs in the example, in this process alone.
TuneResult tune_on(const Graph& graph, const Example& example, const TuneOptions& options);

}  // namespace minitvm::tuning
