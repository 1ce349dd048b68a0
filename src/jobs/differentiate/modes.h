#pragma once

#include <minitvm/autodiff.h>

#include <string_view>

namespace minitvm::jobs {

using Derivative = Graph (*)(const Graph&, const autodiff::GradientOptions&);

/// The function for a mode that users name: "reverse", "forward" or "hvp". Throws Error for any
/// other name.
Derivative parse_mode(std::string_view name);

}  // namespace minitvm::jobs
