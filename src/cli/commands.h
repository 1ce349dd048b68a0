#pragma once

#include <string>

#include "cli/arguments.h"
#include "report/progress_bar.h"

namespace minitvm::cli {

using report::ProgressBar;

struct Outcome {
  /// The text for standard output.
  std::string results;
  /// Whether every check of the command held.
  bool passed = true;
  /// Whether Ctrl-C cut the command short.
  bool interrupted = false;
};

Outcome execute(const Arguments& arguments);

}  // namespace minitvm::cli
