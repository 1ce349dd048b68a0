#include "backend/lower/lower.h"

#include <minitvm/graph.h>

#include <sstream>

#include "backend/ir/print.h"
#include "backend/lower/host_code.h"

namespace minitvm::lower {

TensorInfo describe(const std::string& name, DataType dtype, const Dims& shape) {
  return {name, dtype, map_each(shape, [](const Dim& extent) {
            return extent.as_constant() ? Extent(extent.constant_term()) : to_string(extent);
          })};
}

Lowered lower(const ir::Module& module, const Machine& machine, const ChosenSchedules& chosen,
              const Donations& donations, SharedConstants* shared) {
  Lowered lowered{.weights = WeightPlan(shared)};
  host::Program& program = lowered.program;
  const ir::Signature& signature = module.entry().signature;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    program.inputs.push_back(
        describe(module.inputs[i].name, signature.params[i].dtype, signature.params[i].shape));
  }
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    if (is_donated(donations, i)) continue;
    program.outputs.push_back(
        describe(module.outputs[i], signature.results[i].dtype, signature.results[i].shape));
  }
  for (const auto& [input, output, initial, only_appends] : donations) {
    host::StateInput& state = program.state.emplace_back(host::StateInput{input});
    if (initial && *initial != Tensor(initial->dtype(), initial->shape())) {
      state.initial = lowered.weights.place(*initial);
    }
  }

  KernelTable kernels(machine, chosen);
  for (const ir::Function& function : module.functions) {
    add_host_function({module, machine, kernels, lowered.weights, program, donations}, function);
  }
  program.nests = kernels.nests();
  program.weight_offsets = lowered.weights.starts;
  lowered.kernels = kernels.kernels();
  return lowered;
}

std::string list_kernels(const Lowered& lowered) {
  std::string text;
  for (const ScheduledKernel& one : lowered.kernels) {
    text += "kernel " + one.name + ":\n" + kernel::print(one.fused.kernel) + "  schedule:\n";
    std::istringstream lines(one.schedule.text());
    for (std::string line; std::getline(lines, line);) text += "    " + line + "\n";
    text += "\n";
  }
  return text;
}

}  // namespace minitvm::lower
