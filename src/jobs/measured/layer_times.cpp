#include "jobs/measured/layer_times.h"

#include <algorithm>

#include "compile/pipeline/compilation.h"
#include "compile/pipeline/pipeline.h"
#include "graph/ir/markers.h"
#include "support/base/float_mode.h"
#include "support/base/machine.h"
#include "support/base/stopwatch.h"

namespace minitvm::precision {
namespace {

/// A rounding is often fused into the kernel of the layer before, which would then bear the names
/// of both layers.
void name_only_products(ir::Region& region) {
  for (ir::Node& node : region.nodes) {
    if (!node.is<ir::Contract, ir::Conv>() && !is_tagged(node, ir::kSoftmaxProduct))
      node.source.clear();
    for (ir::Region& inner : node.regions) name_only_products(inner);
  }
}

LayerTimes profile(const Executable& build, const NamedTensors& inputs) {
  LayerTimes times;
  for (const KernelProfile& kernel : build.profile(inputs)) {
    if (kernel.sources.empty()) times[""] += kernel.seconds;
    for (const std::string& node : kernel.sources) {
      times[node] += kernel.seconds / static_cast<double>(kernel.sources.size());
    }
  }
  return times;
}

}  // namespace

Executable compile_for_timing(const Graph& graph, const CompileOptions& options) {
  Compilation compilation(graph, options);
  ir::Module module = compilation.optimized();
  for (ir::Function& function : module.functions) name_only_products(function.body);
  const StandardFloatMode mode;
  const Machine& machine = machine_of(options.target);
  lower::ChosenSchedules schedules = compilation.chosen();
  schedules.winograd = options.winograd;
  return build_uncached(lower::lower(module, machine, schedules), machine, options.threads);
}

std::vector<LayerTimes> layer_times(const std::vector<Executable>& builds,
                                    const NamedTensors& inputs) {
  constexpr int kRounds = 5;
  constexpr double kTurnSeconds = 0.02;
  std::vector<LayerTimes> least(builds.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < builds.size(); ++i) {
      const Stopwatch turn;
      do {
        for (const auto& [node, seconds] : profile(builds[i], inputs)) {
          double& best = least[i].try_emplace(node, seconds).first->second;
          best = std::min(best, seconds);
        }
      } while (turn.seconds() < kTurnSeconds);
    }
  }
  return least;
}

}  // namespace minitvm::precision
