#include "backend/schedule/apply.h"

#include <algorithm>

#include "backend/schedule/nests/passes.h"
#include "backend/schedule/transforms/table.h"

namespace minitvm::schedule {

using namespace kernel;

Applied apply(const Kernel& kernel, const autoschedule::ScheduleConfig& config,
              const Machine& machine) {
  try {
    Plan plan(kernel);
    apply_transforms(plan, config);
    return make_nests(plan, machine);
  } catch (const Illegal& illegal) {
    return Refusal{illegal.what()};
  }
}

Applied make_nests(const Plan& plan, const Machine& machine) {
  try {
    return run_loop_passes(assemble(plan, machine), machine);
  } catch (const Illegal& illegal) {
    return Refusal{illegal.what()};
  }
}

Buffers prepared_buffers(const std::vector<Nest>& nests) {
  Buffers prepared;
  const auto is_known = [&](const Buffer& buffer) {
    return buffer->role == Role::Constant || contains(prepared, buffer);
  };
  for (const Nest& nest : nests) {
    // A nest without inputs, such as a mask, may be large and is cheap to redo.
    if (!nest.thread && nest.output_count == 1 && nest.params.back()->role == Role::Local &&
        nest.sizes.empty() && !nest.inputs().empty() &&
        std::ranges::all_of(nest.inputs(), is_known)) {
      prepared.push_back(nest.params.back());
    }
  }
  return prepared;
}

}  // namespace minitvm::schedule
