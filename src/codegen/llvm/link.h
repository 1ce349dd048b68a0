#pragma once

#include <cstddef>
#include <filesystem>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "base/machine.h"

namespace minitvm::codegen {

/// Any number of threads may compile at once under this. A link runs alone, because lld is not
/// reentrant and resets LLVM's global options, which compiling reads.
std::shared_mutex& llvm_globals();

/// Links object files, the runtime and the weights into a shared object, in this process.
void link(const std::vector<std::string>& objects, std::span<const std::byte> weights,
          Architecture architecture, const std::filesystem::path& path);

}  // namespace minitvm::codegen
