#pragma once

#include <mutex>

namespace minitvm {

/// The one mutex that `fork` waits for, so that a child process never finds it locked by a thread
/// that the child does not have. The whole process shares it, so hold it only for a few steps.
std::mutex& fork_safe_mutex();

}  // namespace minitvm
