#pragma once

#include <minitvm/vmap.h>

#include "graph/builder/builder_state.h"
#include "transform/batching/batch.h"

namespace minitvm::batching {

Library library_of(BuilderState& state);

/// Like the public `vmap`, for a body whose number of results is known only once it has run.
minitvm::Values vmap(GraphBuilder& builder, const minitvm::Values& operands,
                     const MappedAxes& in_axes, const std::optional<Extent>& size,
                     const GraphBuilder::Body& body,
                     const std::function<MappedAxes(size_t results)>& out_axes);

}  // namespace minitvm::batching
