#include "support/base/fork_safe_mutex.h"

#include <pthread.h>

namespace minitvm {
namespace {

std::mutex held_during_fork;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { held_during_fork.lock(); }, [] { held_during_fork.unlock(); },
                   [] { held_during_fork.unlock(); });

}  // namespace

std::mutex& fork_safe_mutex() { return held_during_fork; }

}  // namespace minitvm
