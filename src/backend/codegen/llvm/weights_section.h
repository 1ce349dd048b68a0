#pragma once

// The linker sees only an empty section of the weights' size, since it would copy them twice.

#include <cstddef>
#include <string>

#include "backend/codegen/codegen.h"

namespace minitvm::codegen {

/// An object file whose one section, .weights, has this size and no contents.
std::string weights_placeholder(size_t bytes, Architecture architecture);

/// Puts the weights into the library that was linked with their placeholder.
LibraryImage with_weights(std::string file, const Tensor& weights);

}  // namespace minitvm::codegen
