#include "cli/interrupt.h"

#include <pthread.h>

#include <atomic>

#include "report/progress_bar.h"
#include "support/io/temporary_files.h"

namespace minitvm::cli {
namespace {

std::atomic<bool> interrupted = false;
pthread_t main_thread;

void end_process(int number) {
  if (pthread_equal(pthread_self(), main_thread) == 0) {
    pthread_kill(main_thread, number);  // The main thread must stop making files.
    return;
  }
  io::remove_temporary_files();
  report::ProgressBar::wipe_from_handler();
  // Dying of the signal, and not exiting, tells a shell to stop its script too.
  std::signal(number, SIG_DFL);
  std::raise(number);
}

struct sigaction handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  struct sigaction previous{};
  sigaction(number, &action, &previous);
  return previous;
}

}  // namespace

void clean_up_on_signals() {
  main_thread = pthread_self();
  for (const int number : {SIGINT, SIGTERM}) {
    // A shell starts background jobs with Ctrl-C ignored.
    if (handle(number, end_process).sa_handler == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

InterruptGuard::InterruptGuard() {
  interrupted = false;
  previous_ = handle(SIGINT, [](int number) {
    if (interrupted.exchange(true)) end_process(number);
  });
}

InterruptGuard::~InterruptGuard() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptGuard::was_interrupted() { return interrupted; }

}  // namespace minitvm::cli
