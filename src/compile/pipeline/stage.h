#pragma once

#include <minitvm/executable.h>

#include <string>
#include <string_view>

namespace minitvm {

/// A stage by the name that users write. Throws Error for any other.
Stage parse_stage(std::string_view name);

/// "graph, optimized, ..."
std::string stage_names();

}  // namespace minitvm
