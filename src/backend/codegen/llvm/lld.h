#pragma once

#include <string>
#include <vector>

#include "backend/codegen/codegen.h"

namespace minitvm::codegen {

/// Runs lld in this process, and gives its output to `sink`. `command` is told the path to write
/// to, and its first word chooses the flavour of linker. Throws Error with lld's messages if it
/// fails.
void run_lld(const std::function<std::vector<std::string>(const std::string& output)>& command,
             const Sink& sink);

}  // namespace minitvm::codegen
