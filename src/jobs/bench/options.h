#pragma once

#include <minitvm/bench.h>

#include "support/base/option.h"

namespace minitvm {

inline OptionTable options_of(BenchOptions& o) {
  return {{"profile", &o.profile, "Time each kernel too"},
          {"seconds", &o.seconds, "How long to keep timing", {.placeholder = "S"}},
          {"prompt",
           &o.prompt,
           "How many tokens a language model has before the step that is timed; by default 64",
           {.range = at_least(0)}},
          // The flags and keywords of compiling set these two when the model is already compiled.
          {"shapes",
           &o.shapes,
           "The shapes of generated inputs",
           {.range = at_least(0), .has_flag = false}},
          {"dims",
           &o.dims,
           "The named sizes of generated inputs",
           {.range = at_least(0), .has_flag = false}}};
}

}  // namespace minitvm
