#pragma once

#include <string>

#include "kernel/kernel.h"
#include "kernel/loops.h"
#include "kernel/program.h"

namespace minitvm::kernel {

/// Sizes are named by their place, so kernels that compute the same thing print the same.
std::string print(const Kernel& kernel);
std::string print(const Nest& nest);

}  // namespace minitvm::kernel

namespace minitvm::host {

std::string print(const Program& program);

}  // namespace minitvm::host
