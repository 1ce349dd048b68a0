#pragma once

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives the running results of a reduction, each of which includes its own element. Nothing is
/// divided, so the derivatives of a running product are right at zeros.
Array running(ScalarOp combiner, const Array& x, int64_t axis);

}  // namespace minitvm::nn
