#pragma once

#include <minitvm/autodiff.h>

#include "support/base/option.h"

namespace minitvm::autodiff {

inline OptionTable options_of(GradientOptions& o) {
  return {
      {"wrt", &o.wrt, "The inputs and weights to differentiate by; by default every float input"},
      {"of",
       &o.of,
       "The outputs to differentiate; by default the first",
       {.placeholder = "OUTPUT"}},
      {"memory_limit",
       &o.memory_limit,
       "Recompute values, so that a run needs at most this many bytes of working memory",
       {.placeholder = "BYTES", .range = at_least(0)}}};
}

}  // namespace minitvm::autodiff
