#pragma once

#include "cli/commands.h"

namespace minitvm::cli {

/// Hours of work must not end at a file that cannot be written, or in the loss of another.
void expect_writable(const std::vector<std::filesystem::path>& outputs,
                     std::vector<std::filesystem::path> others);

Outcome train_command(const Arguments& arguments, const Graph& model,
                      const CompileOptions& compile);

}  // namespace minitvm::cli
