#pragma once

#include <string_view>

namespace minitvm::codegen {

/// OpenCL C that computes float64 with integers, for a device that has no such type. Even a float32
/// model uses float64 for a few things, such as the positions that Resize reads, so it must work
/// everywhere. Arithmetic, square roots and conversions are rounded as IEEE 754 demands.
std::string_view soft_float64();

}  // namespace minitvm::codegen
