#pragma once

#include <minitvm/executable.h>

#include <string>
#include <string_view>

namespace minitvm {

/// Returns the stage that users call by this name. Throws Error if there is none.
Stage parse_stage(std::string_view name);

/// Lists the names of the stages, with commas between them.
std::string stage_names();

}  // namespace minitvm
