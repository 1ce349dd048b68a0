#pragma once

#include <minitvm/executable.h>

#include "support/base/option.h"

namespace minitvm {

OptionTable options_of(CompileOptions& o);
OptionTable options_of(SaveOptions& o);
OptionTable options_of(StateOptions& o);

inline constexpr const char* kTargetHelp =
    "native, portable, x86-64-windows, wasm32, aarch64, opencl, cuda or an LLVM CPU name";

Option target_option(Target& target);

/// The rows that decide how a kernel is compiled. The options of tuning and measuring have members
/// of the same names, so that they time the code that `compile` will generate.
OptionTable kernel_options(auto& o) {
  return {target_option(o.target),
          {"threads",
           &o.threads,
           "The number of threads to run on; by default one for each core",
           {.range = at_least(0), .is_in_key = false}},
          {"winograd", &o.winograd,
           "Use Winograd's method for 3x3 convolutions, which is faster but rounds more"}};
}

/// Adds the rows that apply to a whole model. The cache key holds the graph with its sizes fixed,
/// and the records themselves, so it needs none of these three.
OptionTable model_options(auto& o) {
  return kernel_options(o) +
         OptionTable{{"shapes",
                      &o.shapes,
                      "Shapes to fix, by input name",
                      {.flag = "--shape",
                       .placeholder = "NAME=1x3x224x224",
                       .range = at_least(0),
                       .is_in_key = false}},
                     {"dims",
                      &o.dims,
                      "Named sizes to fix",
                      {.flag = "--dim",
                       .placeholder = "NAME=128",
                       .range = at_least(0),
                       .is_in_key = false}},
                     {"database",
                      &o.database,
                      "The tuning records; by default those in the cache's folder",
                      {.is_in_key = false}}};
}

}  // namespace minitvm
