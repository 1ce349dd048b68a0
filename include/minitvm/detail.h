#pragma once

namespace minitvm::detail {

/// The friend through which MiniTVM's own code reaches the state of these headers' classes.
struct Internals;

}  // namespace minitvm::detail
