#include "backend/codegen/core_caches.h"

#include <fstream>
#include <set>

namespace minitvm::codegen {
namespace {

/// The file says "48K", for example. It is missing for a core that is switched off.
int64_t cache_bytes(const std::filesystem::path& cache) {
  int64_t kilobytes = 0;
  std::ifstream(cache / "size") >> kilobytes;
  return kilobytes << 10;
}

}  // namespace

std::optional<CoreCaches> caches_of_hybrid(const std::filesystem::path& cpus) {
  std::set<CoreCaches> kinds;
  std::error_code ignored;
  for (const auto& cpu : std::filesystem::directory_iterator(cpus, ignored)) {
    // The cache between these two holds instructions.
    const CoreCaches caches{cache_bytes(cpu.path() / "cache/index0"),
                            cache_bytes(cpu.path() / "cache/index2")};
    if (caches.l1_bytes > 0 && caches.l2_bytes > 0) kinds.insert(caches);
  }
  return kinds.size() > 1 ? std::optional(*kinds.rbegin()) : std::nullopt;
}

}  // namespace minitvm::codegen
