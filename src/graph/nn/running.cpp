#include "graph/nn/running.h"

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"

namespace minitvm::nn {

Array running(ScalarOp combiner, const Array& x, int64_t axis) {
  const Array rows = move_axis(widen(x), axis, 0);
  const std::optional<Scalar> identity = identity_of(combiner, rows.dtype());
  if (!identity) fail("{} does not apply to {}", name_of(combiner), name_of(x.dtype()));
  const auto step = [&](const Arrays& state) {
    const Array next = map(combiner, {state[0], state[1]});
    return Arrays{next, next};
  };
  const Array first = full(x.builder(), part(rows.shape(), 1), *identity);
  return cast(move_axis(scan({1, rows.extent(0)}, {first, rows}, step)[1], 0, axis), x.dtype());
}

}  // namespace minitvm::nn
