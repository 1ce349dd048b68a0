#pragma once

#include <minitvm/autodiff.h>

#include <string_view>

namespace minitvm::jobs {

using Derivative = Graph (*)(const Graph&, const autodiff::GradientOptions&);

/// By the name that users write: "reverse", "forward" or "hvp". Throws Error for any other.
Derivative parse_mode(std::string_view name);

}  // namespace minitvm::jobs
