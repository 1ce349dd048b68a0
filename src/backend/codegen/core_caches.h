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

/// Gives the data caches of the largest kind of core, on an x86 processor that has several kinds.
/// `cpus` is the folder in which Linux lists the cores.
std::optional<CoreCaches> caches_of_hybrid(
    const std::filesystem::path& cpus = "/sys/devices/system/cpu");

}  // namespace minitvm::codegen
