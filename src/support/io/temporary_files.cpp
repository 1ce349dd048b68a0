#include "support/io/temporary_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <random>

namespace minitvm::io {
namespace {

constexpr std::string_view kTemporaryPrefix = ".minitvm-";
constexpr size_t kTemporaryDigits = 16;

/// The paths of this process's temporary files. They are in a fixed array because a signal handler
/// can take no lock. A file that finds no room here is left for a later process to remove.
std::array<std::atomic<const char*>, 64> paths;

bool is_temporary(std::string_view name) {
  return name.starts_with(kTemporaryPrefix) &&
         name.size() == kTemporaryPrefix.size() + kTemporaryDigits &&
         name.find_first_not_of("0123456789abcdef", kTemporaryPrefix.size()) == name.npos;
}

void replace(const char* old_path, const char* new_path) {
  for (std::atomic<const char*>& slot : paths) {
    if (const char* expected = old_path; slot.compare_exchange_strong(expected, new_path)) return;
  }
}

}  // namespace

TemporaryName::TemporaryName(const std::filesystem::path& folder) {
  std::random_device random;
  path_ = folder / fmt::format("{}{:08x}{:08x}", kTemporaryPrefix, random(), random());
  replace(nullptr, path_.c_str());
}

TemporaryName::~TemporaryName() {
  unlink(path_.c_str());
  replace(path_.c_str(), nullptr);
}

void mark_in_use(int descriptor) {
  // A failure is harmless: on a file system without locks, no other process can take one either, so
  // none removes the file.
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
}

void remove_abandoned_files(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry);
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (!is_temporary(path.filename().native())) continue;
    const int file = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) continue;
    if (flock(file, LOCK_SH | LOCK_NB) == 0) unlink(path.c_str());
    close(file);
  }
}

void remove_temporary_files() {
  for (const char* path : paths) {
    if (path != nullptr) unlink(path);
  }
}

}  // namespace minitvm::io
