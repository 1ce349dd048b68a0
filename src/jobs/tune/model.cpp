#include "jobs/tune/model.h"

#include <fmt/core.h>

#include "compile/library/sample_inputs.h"
#include "compile/pipeline/options.h"
#include "compile/pipeline/pipeline.h"
#include "jobs/tune/interleaved_timing.h"
#include "jobs/tune/kernel.h"
#include "jobs/tune/options.h"
#include "jobs/tune/samples.h"
#include "support/base/machine.h"
#include "support/base/stopwatch.h"

namespace minitvm::tuning {
namespace {

/// Weights may count on only half of the last-level cache, since activations and other programs use
/// it too.
bool stays_in_cache(int64_t weight_bytes, const Machine& machine) {
  return machine.device || weight_bytes < machine.l3_bytes / 2;
}

std::map<std::string, int64_t> named_sizes(const std::vector<TensorInfo>& infos,
                                           const NamedTensors& inputs) {
  std::map<std::string, int64_t> sizes;
  for (const TensorInfo& info : infos) {
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&info.shape[axis]);
      if (name != nullptr) sizes[*name] = inputs.at(info.name).shape()[axis];
    }
  }
  return sizes;
}

}  // namespace

Model::Model(const Graph& graph, const CompileOptions& options,
             const std::map<std::string, int64_t>& dims, const Example& example)
    : compilation_(graph, options, {}, example.donations),
      conditions_(options_from<MeasureOptions>(options)),
      inputs_(with_sample_inputs(example.inputs, compilation_.bound().inputs(), {}, dims)) {
  conditions_.dims = named_sizes(compilation_.bound().inputs(), inputs_);
  compilation_.optimized();
  const Stopwatch clock;
  const lower::Lowered lowered = compilation_.lower({});
  untuned_ = build_uncached(lowered, machine_of(options.target), options.threads);
  outputs_ = untuned_->run(inputs_);
  build_seconds_ = clock.seconds();
  conditions_.cold_constants = !stays_in_cache(lowered.weights.bytes, machine_of(options.target));
  kernels_ =
      map_each(lowered.kernels, [](const auto& each) { return ModelKernel{kernel_of(each)}; });
  profile();
}

void Model::profile() {
  constexpr double kSeconds = 0.2;
  const std::vector<KernelProfile> sites = untuned_->profile(inputs_);
  const KernelTimings timings = profile_interleaved({*untuned_}, inputs_, kSeconds).front();
  for (ModelKernel& each : kernels_) {
    for (const KernelProfile& site : sites) {
      if (site.name != each.kernel.name()) continue;
      each.calls += site.calls;
      each.flops += site.flops;
      each.seconds = median(timings.at(site.name));
    }
  }
  std::ranges::sort(kernels_, std::greater(), &ModelKernel::seconds);
  const Stopwatch clock;
  untuned_->run(inputs_);
  run_seconds_ = clock.seconds();
}

Executable Model::build(const Schedules& schedules) {
  return build_uncached(compilation_.lower({.recorded = schedules}), machine_of(conditions_.target),
                        conditions_.threads);
}

std::string Model::fault_in(const Executable& build) const {
  DataType coarsest = DataType::Float64;
  for (const ModelKernel& each : kernels_) {
    coarsest = coarser(coarsest, coarsest_float(state_of(each.kernel).kernel));
  }
  const std::vector<Tensor> outputs = build.run(inputs_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string fault = mismatch(outputs[i], outputs_[i], coarsest);
    if (!fault.empty()) return fmt::format("in output '{}', {}", build.outputs()[i].name, fault);
  }
  return "";
}

Schedules Model::recorded() const {
  Schedules all = compilation_.chosen().recorded;
  Schedules own;
  for (const ModelKernel& each : kernels_) own.insert(all.extract(each.kernel.key()));
  return own;
}

}  // namespace minitvm::tuning
