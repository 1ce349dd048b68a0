#pragma once

#include <vector>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// These apply NumPy's rule to extents that may be known only at run time. The result is kept as
/// simple as is sound, since fast code depends on that; `broadcast_to` then checks each operand
/// against it.
Dim broadcast_extent(const Dim& a, const Dim& b);
Dims broadcast_shape(const Dims& a, const Dims& b);

Array broadcast_to(const Array& x, const Dims& shape);

/// Broadcasts the arrays to their common shape.
Arrays broadcast(const Arrays& arrays);

}  // namespace minitvm::nn
