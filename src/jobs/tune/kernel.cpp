#include "jobs/tune/kernel.h"

#include "backend/ir/print.h"
#include "backend/notation/notation.h"
#include "compile/pipeline/compilation.h"
#include "jobs/tune/kernel_state.h"
#include "support/base/tensor.h"

namespace minitvm::tuning {

autoschedule::Kernel kernel_of(const lower::ScheduledKernel& scheduled) {
  using State = StateOf<autoschedule::Kernel>;
  return handle_to<autoschedule::Kernel>(std::make_shared<const State>(
      State{scheduled.name, scheduled.fused.kernel, scheduled.constants, scheduled.fused.sources}));
}

}  // namespace minitvm::tuning

namespace minitvm::autoschedule {

Kernel::Kernel(std::string_view definition, const NamedTensors& constants) {
  State state{.kernel = kernel::parse_notation(definition, constants)};
  state.name = state.kernel.stages.back().name();
  for (const auto& [name, tensor] : constants) state.constants[name] = copy_of(tensor);
  state_ = std::make_shared<const State>(std::move(state));
}

Kernel::Kernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const std::string& Kernel::name() const { return state_->name; }
std::string Kernel::key() const { return lower::key_of(state_->kernel); }
const std::vector<std::string>& Kernel::sources() const { return state_->sources; }
std::string Kernel::text() const { return kernel::print(state_->kernel); }

std::vector<std::string> Kernel::loops() const {
  std::vector<std::string> loops;
  for (const kernel::Stage& stage : state_->kernel.stages) {
    for (const kernel::Axis& axis : stage.axes) loops.push_back(stage.name() + ":" + axis.name());
  }
  return loops;
}

std::vector<Kernel> kernels_of(const Graph& graph, const CompileOptions& options) {
  return map_each(Compilation(graph, options).lower({}).kernels, tuning::kernel_of);
}

}  // namespace minitvm::autoschedule
