#pragma once

#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

/// The two functions that Functions::reversed describes.
std::vector<ir::Function> reverse_function(Functions& functions, const ir::Function& function,
                                           const Functions::Use& use, const SharedRules& rules,
                                           const Functions::Pair& names);

}  // namespace minitvm::autodiff
