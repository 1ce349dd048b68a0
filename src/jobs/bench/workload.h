#pragma once

#include <minitvm/bench.h>

#include <functional>

namespace minitvm::jobs {

/// One run of a model, in a form that can be repeated: a plain run, a step of a stream, or a
/// language model's step after a prompt.
struct Workload {
  std::map<std::string, Shape> input_shapes;
  /// This is called before each run, and is not timed.
  std::function<void()> prepare = [] {};
  std::function<void()> run;
  std::function<std::vector<KernelProfile>()> profile;
  /// What a language model took for its prompt.
  std::optional<double> prompt_seconds;
};

Workload workload_of(const Executable& executable, const BenchOptions& options);

}  // namespace minitvm::jobs
