#pragma once

#include <string>

#include "cli/arguments.h"
#include "report/progress_bar.h"

namespace minitvm::cli {

using report::ProgressBar;

struct Outcome {
  /// For standard output.
  std::string results;
  /// False if a check failed.
  bool passed = true;
  /// Whether Ctrl-C cut it short.
  bool interrupted = false;
};

Outcome execute(const Arguments& arguments);

}  // namespace minitvm::cli
