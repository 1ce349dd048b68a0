#include "jobs/quantize/timing.h"

#include <minitvm/bench.h>

#include <algorithm>

#include "support/base/containers.h"

namespace minitvm::quantize {

std::optional<double> Timing::slowdown(const std::string& node) const {
  constexpr double kLeastRatio = 1.15;
  constexpr double kLeastSeconds = 2e-5;
  if (!before.nodes.contains(node) || !after.nodes.contains(node)) return std::nullopt;
  const double was = before.nodes.at(node);
  const double is = after.nodes.at(node);
  if (is < was * kLeastRatio || is - was < kLeastSeconds) return std::nullopt;
  return is / was;
}

Timing compare_times(const Network& network, const Executable& before, const Executable& after,
                     const NamedTensors& inputs) {
  const auto nodes =
      map_each(network.float_plan, [](const precision::Choice& choice) { return choice.node; });
  const auto turn = [&](const Executable& executable, Times& best) {
    const BenchResult result =
        bench(executable, {.inputs = inputs, .seconds = 0.05, .profile = true});
    best.whole = std::min(best.whole, result.median);
    std::map<std::string, double> seconds;
    for (KernelProfile kernel : result.kernels) {
      std::erase_if(kernel.sources,
                    [&](const std::string& name) { return !contains(nodes, name); });
      for (const std::string& name : kernel.sources)
        seconds[name] += kernel.seconds / static_cast<double>(kernel.sources.size());
    }
    for (const auto& [name, time] : seconds)
      best.nodes[name] = std::min(time, best.nodes.try_emplace(name, time).first->second);
  };
  Timing timing;
  for (int round = 0; round < 3; ++round) {
    turn(before, timing.before);
    turn(after, timing.after);
  }
  return timing;
}

}  // namespace minitvm::quantize
