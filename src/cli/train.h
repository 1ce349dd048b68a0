#pragma once

#include "cli/commands.h"

namespace minitvm::cli {

/// Throws Error if an output cannot be written, or is the same file as another output or one of
/// `others`. A long job calls it first, so that it does not fail after hours of work.
void expect_writable(const std::vector<std::filesystem::path>& outputs,
                     std::vector<std::filesystem::path> others);

Outcome train_command(const Arguments& arguments, const Graph& model);

}  // namespace minitvm::cli
