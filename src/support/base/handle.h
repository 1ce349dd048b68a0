#pragma once

// A public class, such as Graph or Trainer, is a handle to a private State that one folder defines.
// These are the only ways from one to the other.

#include <minitvm/detail.h>

#include <utility>

#include "support/base/error.h"

namespace minitvm {

struct detail::Internals {
  template <class Handle>
  struct Of {
    using State = typename Handle::State;
  };

  template <class Handle>
  static auto& held_by(Handle& handle) {
    return handle.state_;
  }

  template <class Handle, class... Parts>
  static Handle make(Parts... parts) {
    return Handle(std::move(parts)...);
  }
};

template <class Handle>
using StateOf = typename detail::Internals::Of<Handle>::State;

template <class Handle>
auto& state_of(Handle& handle) {
  const auto& state = detail::Internals::held_by(handle);
  if (!state) fail("an object is used after it was moved from");
  return *state;
}

/// Calls a private constructor.
template <class Handle, class... Parts>
Handle handle_to(Parts... parts) {
  return detail::Internals::make<Handle>(std::move(parts)...);
}

}  // namespace minitvm
