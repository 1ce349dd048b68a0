#include "compile/pipeline/options.h"

namespace minitvm {

Option target_option(Target& target) {
  const auto print = [&target] {
    return target.name() == Target().name() ? "native" : target.name();
  };
  return {"target",
          custom(target, print, [&target](std::string_view name) { target = name; }),
          kTargetHelp,
          {.is_in_key = false}};  // The key describes the machine, which says more than its name.
}

OptionTable options_of(CompileOptions& o) {
  return model_options(o) +
         OptionTable{{"check_nans",
                      &o.check_nans,
                      "Fail at the first operation that makes a NaN, and name it",
                      {.is_in_key = false}},  // The key has the graph with its checks.
                     {"tuned",
                      &o.tuned,
                      "Use the schedules that tuning has recorded",
                      {.has_flag = false, .is_in_key = false}},
                     {"schedules",
                      custom(o.schedules),
                      "Schedules that override the recorded ones, by kernel key",
                      {.has_flag = false, .is_in_key = false}}};
}

OptionTable options_of(SaveOptions& o) {
  return {
      {"external_weights", &o.external_weights, "Keep the weights in a file beside the library"}};
}

OptionTable options_of(StateOptions& o) {
  constexpr double kMostTokens = 1 << 24;
  return {{"state",
           &o.state,
           "Inputs to keep between runs, each with the output that replaces it",
           {.placeholder = "INPUT=OUTPUT"}},
          {"language_model", &o.language_model,
           "Compile a decoder as a language model, which keeps its cache and generates"},
          {"max_length",
           &o.max_length,
           "The most tokens that a language model keeps; by default 4096",
           {.range = OptionRange{1, kMostTokens, "from 1 to 16777216"}}}};
}

}  // namespace minitvm
