#pragma once

#include <minitvm/tune.h>

namespace minitvm::tuning {

/// Like `tune`. On any rank but 0, the graph may be null.
TuneResult take_part(const Graph* graph, const TuneOptions& options);

}  // namespace minitvm::tuning
