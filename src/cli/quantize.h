#pragma once

#include "cli/commands.h"

namespace minitvm::cli {

Outcome quantize_command(const Arguments& arguments, const Graph& model);

}  // namespace minitvm::cli
