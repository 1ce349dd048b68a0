#pragma once

#include "support/symbolic/shape.h"

namespace minitvm {

/// The axes whose extent is not the constant 1.
inline Ints non_unit_axes(const Dims& shape) {
  Ints axes = sequence(0, shape.size());
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

inline bool differ_by_unit_axes(const Dims& a, const Dims& b) {
  return pick(a, non_unit_axes(a)) == pick(b, non_unit_axes(b));
}

}  // namespace minitvm
