#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace minitvm::codegen {

struct CoreCaches {
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;

  auto operator<=>(const CoreCaches&) const = default;
};

/// On an x86 processor with several kinds of core, the data caches of the largest kind. `cpus` is
/// the folder in which Linux lists the cores.
std::optional<CoreCaches> caches_of_hybrid(
    const std::filesystem::path& cpus = "/sys/devices/system/cpu");

}  // namespace minitvm::codegen
