#pragma once

#include <minitvm/tune.h>

#include <vector>

#include "compile/pipeline/compilation.h"
#include "jobs/tune/task.h"

namespace minitvm::tuning {

struct ModelKernel {
  Kernel kernel;
  int64_t calls = 0;
  /// The total time of the kernel's calls in one untuned run.
  double seconds = 0;
  double flops = 0;
};

/// What a job that runs a model in its own way knows of a run.
struct Example {
  /// Any other inputs are made up.
  NamedTensors inputs;
  lower::Donations donations;
};

/// A model at the sizes for which it is tuned, and what it costs untuned.
class Model {
 public:
  /// `dims` are the values of the dynamic sizes to measure at. The model is compiled with those
  /// sizes still dynamic.
  Model(const Graph& graph, const CompileOptions& options,
        const std::map<std::string, int64_t>& dims, const Example& example = {});

  Executable build(const Schedules& schedules);
  const ir::Module& optimized() { return compilation_.optimized(); }
  const Executable& untuned() const { return *untuned_; }
  const NamedTensors& inputs() const { return inputs_; }
  /// Describes how a build's outputs differ from the untuned ones, or is empty if they agree within
  /// rounding.
  std::string fault_in(const Executable& build) const;

  /// The model's kernels, with the slowest first.
  const std::vector<ModelKernel>& kernels() const { return kernels_; }
  /// The conditions under which the model's kernels run, such as whether their weights are in the
  /// cache.
  const MeasureOptions& conditions() const { return conditions_; }
  /// The schedules that the tuning records hold for this model's kernels.
  Schedules recorded() const;

  double run_seconds() const { return run_seconds_; }
  double build_seconds() const { return build_seconds_; }

 private:
  void profile();

  Compilation compilation_;
  MeasureOptions conditions_;
  NamedTensors inputs_;
  std::optional<Executable> untuned_;
  std::vector<Tensor> outputs_;
  std::vector<ModelKernel> kernels_;
  double run_seconds_ = 0;
  double build_seconds_ = 0;
};

}  // namespace minitvm::tuning
