#pragma once

#include "cli/commands.h"

namespace minitvm::cli {

/// Imports records, tunes the model and exports records, as far as each is asked for.
Outcome tune_command(const Arguments& arguments, Graph (*load_model)(const Arguments&));

}  // namespace minitvm::cli
