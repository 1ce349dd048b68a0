#include "lower/kernel_table.h"

#include <algorithm>

#include "base/error.h"
#include "kernel/print.h"
#include "schedule/apply.h"
#include "schedule/defaults.h"

namespace minitvm::lower {

using namespace kernel;

const ScheduledKernel& KernelTable::add(const FusedKernel& fused) {
  const auto [entry, is_new] = by_text_.try_emplace(print(fused.kernel), kernels_.size());
  if (!is_new) return kernels_[entry->second];

  ScheduledKernel& made = kernels_.emplace_back(
      ScheduledKernel{fmt::format("k{}_{}", entry->second, fused.name), fused.kernel,
                      schedule::default_schedule(fused.kernel, machine_)});
  auto applied = schedule::apply(made.kernel, made.schedule);
  if (const auto* refusal = std::get_if<schedule::Refusal>(&applied)) {
    internal_error("the default schedule is illegal: " + refusal->reason + "\n" + entry->first);
  }

  Buffers prepared;
  const auto is_known = [&](const Buffer& buffer) {
    return buffer->role == Role::Constant || contains(prepared, buffer);
  };
  for (Nest& nest : std::get<std::vector<Nest>>(applied)) {
    const Buffer& target = nest.params.back();
    nest.name = made.name + (target->role == Role::Local ? "." + nest.name : "");
    const Ints sizes = map_each(nest.sizes, [&](const Symbol& size) {
      return static_cast<int64_t>(index_of(made.kernel.sizes, size));
    });
    // A nest without inputs, such as a mask, may be large and is cheap to redo.
    if (target->role == Role::Local && nest.sizes.empty() && nest.params.size() > 1 &&
        std::all_of(nest.params.begin(), nest.params.end() - 1, is_known)) {
      prepared.push_back(target);
      made.nests.push_back({std::move(nest), sizes});
    } else {
      made.nests.push_back({nest, sizes, nests_.size()});
      nests_.push_back(std::move(nest));
    }
  }
  return made;
}

}  // namespace minitvm::lower
