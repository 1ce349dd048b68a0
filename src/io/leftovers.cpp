#include "io/leftovers.h"

#include <unistd.h>

#include <array>
#include <atomic>

namespace minitvm::io {
namespace {

/// A handler can take no lock. The tuner has the most files, one for each candidate of a batch.
std::array<std::atomic<const char*>, 1024> paths;

void replace(const char* old_path, const char* new_path) {
  for (std::atomic<const char*>& slot : paths) {
    if (const char* expected = old_path; slot.compare_exchange_strong(expected, new_path)) return;
  }
}

}  // namespace

void note_leftover(const char* path) { replace(nullptr, path); }
void drop_leftover(const char* path) { replace(path, nullptr); }

void remove_leftovers() {
  for (const char* path : paths) {
    if (path != nullptr) unlink(path);
  }
}

}  // namespace minitvm::io
