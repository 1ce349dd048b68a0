#include "backend/lower/launches.h"

#include <map>

#include "backend/ir/overflow.h"

namespace minitvm::lower {

using kernel::Buffer;

void emit_launches(Frame& frame, const FusedKernel& fused, const ScheduledKernel& scheduled,
                   const std::vector<host::Address>& outputs, size_t site,
                   OverflowFlags& overflows) {
  const kernel::Kernel& original = scheduled.fused.kernel;
  Substitution sizes;
  for (size_t i = 0; i < original.sizes.size(); ++i)
    sizes.emplace(original.sizes[i], fused.kernel.sizes[i]);
  const auto input = [&](const Buffer& buffer) {
    return fused.inputs[index_of(original.params, buffer)];
  };

  std::map<Buffer, int64_t> prepared;
  std::map<Buffer, Frame::Place> temporaries;
  const auto source = [&](const Buffer& buffer) -> WeightPlan::Source {
    if (prepared.contains(buffer)) return prepared[buffer];
    return *frame.constant(input(buffer));
  };
  host::Address flags = overflows.add(fused.kernel);
  const auto address = [&](const Buffer& buffer) {
    if (buffer == kernel::overflow_flags()) return flags;
    if (buffer == kernel::any_overflow_flag()) return overflows.any();
    const size_t output = index_of(original.stages.back().outputs(), buffer);
    if (output < outputs.size()) return outputs[output];
    if (prepared.contains(buffer)) return frame.in_packed_weights(prepared[buffer]);
    return temporaries.contains(buffer) ? temporaries[buffer].address
                                        : frame.address(input(buffer));
  };

  for (const auto& [nest, size_positions, index] : scheduled.nests) {
    const Buffer& target = nest.params.back();
    if (!index) {
      const auto sources = map_each(nest.inputs(), source);
      prepared[target] = frame.weights().place(nest, sources);
      continue;
    }
    const bool is_last = target->role != kernel::Role::Local;
    for (const Buffer& buffer : is_last ? kernel::Buffers() : nest.outputs()) {
      temporaries[buffer] = frame.acquire(substitute(kernel::bytes_of(buffer), sizes));
    }
    const host::Sent arguments{map_each(nest.params, address),
                               to_dims(pick(fused.kernel.sizes, size_positions))};
    frame.emit(
        host::Launch{*index, arguments, site, is_last ? flops_of(fused.kernel) : 0, is_last});
  }
  for (const ScheduledNest& one : scheduled.nests) {
    for (const Buffer& buffer : one.nest.outputs()) {
      if (temporaries.contains(buffer)) frame.release(temporaries[buffer]);
    }
  }
}

}  // namespace minitvm::lower
