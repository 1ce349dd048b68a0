#include "cli/interrupt.h"

#include <atomic>

namespace minitvm::cli {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

InterruptGuard::InterruptGuard() {
  interrupted = false;
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(SIGINT, &action, &previous_);
}

InterruptGuard::~InterruptGuard() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptGuard::was_interrupted() { return interrupted; }

}  // namespace minitvm::cli
