#pragma once

// These convert between the public Values and the Arrays that graph/nn works on.

#include <optional>

#include "graph/builder/frame.h"
#include "support/base/error.h"

namespace minitvm {

inline builder::Frame& frame_of(const Value& x) { return *state_of(x).frame; }

/// Unwraps `y`, which must be a tensor of the same function as `x`.
inline nn::Array beside(const Value& x, const Value& y) {
  const nn::Array array(frame_of(x).builder, frame_of(x).unwrap(y));
  if (!array.type().is_tensor()) fail("expected a tensor, not {}", to_string(array.type()));
  return array;
}

inline std::optional<nn::Array> beside(const Value& x, const std::optional<Value>& y) {
  return y ? std::optional(beside(x, *y)) : std::nullopt;
}

inline nn::Arrays beside(const Value& x, const Values& others) {
  return map_each(others, [&](const Value& other) { return beside(x, other); });
}

inline nn::Array array_of(const Value& x) { return beside(x, x); }

/// Wraps a result as a Value of the same function as `x`.
inline Value made_from(const Value& x, const nn::Array& result) {
  return frame_of(x).wrap(result.value());
}

}  // namespace minitvm
