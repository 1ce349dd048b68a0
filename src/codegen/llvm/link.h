#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/machine.h"

namespace minitvm::codegen {

/// Links object files, the runtime and the weights into a shared object, in this process.
void link(const std::vector<std::string>& objects, std::span<const std::byte> weights,
          Architecture architecture, const std::filesystem::path& path);

}  // namespace minitvm::codegen
