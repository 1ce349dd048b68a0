#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/base/option.h"

namespace minitvm::cli {

/// A command-line flag, described without the parser's types, whose headers are slow to compile.
struct Flag {
  std::string name;
  /// The word that stands for the value in the help. It is empty for a flag that takes no value.
  std::string placeholder;
  std::string help;
  /// Throws Error for a value that the flag does not take.
  std::function<void(const std::string&)> assign;
  bool repeats = false;
};

/// Derives an option's flags. `weight_decay` gets --weight-decay, a bool that is true by default
/// gets --no-NAME, and an optional bool gets one flag for each value.
std::vector<Flag> flags_of(const Option& option);

}  // namespace minitvm::cli
