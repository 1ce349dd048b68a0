#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <string>
#include <vector>

#include "backend/lower/lower.h"

namespace minitvm::lower {

/// A program that runs one scheduled kernel as a model. Its inputs are the kernel's, then the
/// starting value of each Updated parameter. `constants` has each Constant parameter's elements, by
/// its name. Throws Error if a size is not some input's extent.
Lowered lower_kernel(const kernel::Kernel& kernel, const std::vector<kernel::Nest>& nests,
                     const std::map<std::string, Tensor>& constants);

}  // namespace minitvm::lower
