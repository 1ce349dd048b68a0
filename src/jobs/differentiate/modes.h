#pragma once

#include <minitvm/autodiff.h>

#include <string_view>

namespace minitvm::jobs {

using Derivative = Graph (*)(const Graph&, const autodiff::GradientOptions&);

/// The function for a mode that users name, such as "reverse". Throws Error if there is none.
Derivative parse_mode(std::string_view name);

}  // namespace minitvm::jobs
