#pragma once

// Reductions accumulate 16-bit floats in float32, and their results have the operand's type.

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Whether reduced axes stay, with an extent of 1.
enum class Keep : uint8_t { Nothing, Axes };

Array reduce(ScalarOp combiner, const Array& x, const Ints& axes, Keep keep = Keep::Nothing);
Array reduce_all(ScalarOp combiner, const Array& x);

inline Array sum(const Array& x, const Ints& axes, Keep keep = Keep::Nothing) {
  return reduce(ScalarOp::Add, x, axes, keep);
}
Array mean(const Array& x, const Ints& axes, Keep keep = Keep::Nothing);
Array log_sum_exp(const Array& x, const Ints& axes, Keep keep = Keep::Nothing);

/// Gives running sums, each of which includes its own element.
Array cumsum(const Array& x, int64_t axis);

enum class Tie : uint8_t { First, Last };

/// Gives the position of the extreme that `combiner`, Min or Max, finds. NaN beats every number.
Array arg_extreme(ScalarOp combiner, const Array& x, int64_t axis, Tie tie = Tie::First);

}  // namespace minitvm::nn
