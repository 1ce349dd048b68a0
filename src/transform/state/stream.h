#pragma once

#include <map>
#include <string>

#include "transform/state/stateful.h"

namespace minitvm::state {

/// Makes each input in `state` one that its output replaces. The module's weights must be
/// constants. There are three kinds of state:
///
/// - State that keeps its shape is donated.
/// - State that is only appended to becomes a buffer with room to spare, which is donated. A new
///   input holds its length.
/// - Any other state stays an input and an output, and the caller passes the one back as the other.
Stateful as_stream(const ir::Module& module, const std::map<std::string, std::string>& state);

}  // namespace minitvm::state
