#pragma once

#include "cli/commands.h"

namespace minitvm::cli {

Outcome quantize_command(const Arguments& arguments, const Graph& model,
                         const CompileOptions& compile);

}  // namespace minitvm::cli
