#include "compile/library/cache.h"

#include <algorithm>
#include <cstdlib>

#include "compile/library/cache_entry.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/io/file.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostBytes = uintmax_t{8} << 30;

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Removes the least recently used entries beyond the limit. A library that is in use stays
/// readable to those who have it open.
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

/// The entry is opened once, so that its code and weights come from the same file.
std::shared_ptr<const Library> open_entry(const fs::path& entry, const System& system) {
  auto library = std::make_shared<Library>(entry);
  library->adopt(read_cache_entry(library->path(), system));
  return library;
}

/// Returns null if the entry is missing or damaged, or cannot be loaded from where it lies.
std::shared_ptr<const Library> fetch(const fs::path& entry, const System& system) {
  try {
    auto library = open_entry(entry, system);
    std::error_code ignored;
    fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
    return library;
  } catch (const Error&) {
    return nullptr;
  }
}

/// Returns null if the folder cannot be written, is full, or forbids running code.
std::shared_ptr<const Library> store(const fs::path& entry, const codegen::ObjectCode& code) {
  try {
    std::error_code ignored;
    fs::create_directories(entry.parent_path(), ignored);
    io::PendingFile file(entry);
    write_cache_entry(code, file);
    // It is opened before it is published, so that nothing another process does can come between.
    auto library = open_entry(file.path(), *code.system);
    file.commit();
    trim(entry.parent_path());
    return library;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

std::optional<fs::path> cache_root() {
  if (fs::path root = from_environment("MINITVM_CACHE"); !root.empty()) return root;
  if (const fs::path home = from_environment("XDG_CACHE_HOME"); home.is_absolute()) {
    return home / "minitvm";
  }
  if (const fs::path home = from_environment("HOME"); !home.empty()) return home / ".cache/minitvm";
  return std::nullopt;
}

std::shared_ptr<const Library> cached_library(std::string_view key, const System& system,
                                              const std::function<codegen::ObjectCode()>& build) {
  const std::optional<fs::path> root = cache_root();
  if (!root) return Library::in_memory(build());
  const fs::path entry = *root / "libraries" / (digest(key) + ".so");
  if (auto library = fetch(entry, system)) return library;
  codegen::ObjectCode code = build();
  if (auto library = store(entry, code)) return library;
  return Library::in_memory(std::move(code));
}

}  // namespace minitvm
