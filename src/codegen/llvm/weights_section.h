#pragma once

// The linker sees only an empty section of the weights' size, since it would copy them twice.

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "base/machine.h"

namespace minitvm::codegen {

/// An object file whose one section, .weights, has this size and no contents.
std::string weights_placeholder(size_t bytes, Architecture architecture);

/// Puts the weights into the library that was linked with their placeholder.
void fill_weights(const std::filesystem::path& library, std::span<const std::byte> weights);

}  // namespace minitvm::codegen
