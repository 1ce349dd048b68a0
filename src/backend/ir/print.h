#pragma once

#include <string>

#include "backend/ir/kernel.h"
#include "backend/ir/loops.h"
#include "backend/ir/program.h"

namespace minitvm::kernel {

/// Sizes are named by their place, so kernels that compute the same thing print the same.
std::string print(const Kernel& kernel);
std::string print(const Nest& nest);

}  // namespace minitvm::kernel

namespace minitvm::host {

std::string print(const Program& program);

}  // namespace minitvm::host
