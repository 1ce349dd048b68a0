#include "compile/cache.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/hash.h"
#include "compile/library_file.h"
#include "io/file.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostBytes = uintmax_t{8} << 30;

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Removes the least recently used entries, and with them what killed processes left, beyond the
/// limit. A library that is in use stays readable to those who have it open.
void trim(const fs::path& folder) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    entries.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, path] : entries) {
    const uintmax_t bytes = fs::file_size(path, ignored);
    if (ignored) continue;
    if (total > kMostBytes) fs::remove(path, ignored);
    total += bytes;
  }
}

}  // namespace

fs::path cache_root() {
  if (fs::path root = from_environment("MINITVM_CACHE"); !root.empty()) return root;
  if (const fs::path home = from_environment("XDG_CACHE_HOME"); home.is_absolute()) {
    return home / "minitvm";
  }
  if (const fs::path home = from_environment("HOME"); !home.empty()) return home / ".cache/minitvm";
  fail("there is no folder for compiled code: set MINITVM_CACHE");
}

fs::path cache_folder() {
  fs::path folder = cache_root() / "libraries";
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    fail("cannot make the cache folder {}: {}; set MINITVM_CACHE to another", folder.string(),
         error.message());
  }
  return folder;
}

std::shared_ptr<const Library> cached_library(std::string_view key,
                                              const std::function<void(const fs::path&)>& write) {
  const fs::path path = cache_folder() / (digest(key) + ".so");
  try {
    auto library = Library::open(path, Library::Seal::Required);
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return library;
  } catch (const Error&) {
    io::PendingFile file(path);
    write(file.path());
    file.append(seal_for(io::MappedFile(file.path()).text()));
    // Opened before it is published, so that nothing another process does can come between.
    auto library = Library::open(file.path());
    file.commit();
    trim(path.parent_path());
    return library;
  }
}

}  // namespace minitvm
