#include "lower/kernel_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "kernel/print.h"
#include "schedule/apply.h"
#include "schedule/defaults.h"

namespace minitvm::lower {

using namespace kernel;

std::string key_of(const Kernel& kernel) { return digest(print(kernel)); }

const ScheduledKernel& KernelTable::add(const FusedKernel& fused, const Fusion& fusion) {
  const auto [entry, is_new] = by_key_.try_emplace(key_of(fused.kernel), kernels_.size());
  if (!is_new) return kernels_[entry->second];

  ScheduledKernel& made = kernels_.emplace_back(
      ScheduledKernel{fmt::format("k{}_{}", entry->second, fused.name), fused});
  for (size_t i = 0; i < fused.inputs.size(); ++i) {
    const Buffer& param = fused.kernel.params[i];
    if (param->role != Role::Constant) continue;
    made.constants[param->name] = fusion.definition(fused.inputs[i])->as<ir::Constant>()->value;
  }
  std::vector<Nest> nests = apply_schedule(made, entry->first);
  const Buffers prepared = schedule::prepared_buffers(nests);
  for (Nest& nest : nests) {
    const Buffer& target = nest.params.back();
    nest.name = made.name + (target->role == Role::Local ? "." + nest.name : "");
    const Ints sizes = map_each(nest.sizes, [&](const Symbol& size) {
      return static_cast<int64_t>(index_of(fused.kernel.sizes, size));
    });
    if (contains(prepared, target)) {
      made.nests.push_back({std::move(nest), sizes});
    } else {
      made.nests.push_back({nest, sizes, nests_.size()});
      nests_.push_back(std::move(nest));
    }
  }
  return made;
}

std::vector<Nest> KernelTable::apply_schedule(ScheduledKernel& made, const std::string& key) const {
  std::variant<std::vector<Nest>, schedule::Refusal> applied;
  const auto is_legal = [&](const autoschedule::ScheduleConfig& config) {
    made.schedule = config;
    applied = schedule::apply(made.fused.kernel, config, machine_);
    return applied.index() == 0;
  };
  const auto reason = [&] { return std::get<schedule::Refusal>(applied).reason; };
  if (chosen_.demanded.contains(key)) {
    if (!is_legal(chosen_.demanded.at(key))) fail("cannot schedule {}: {}", made.name, reason());
  } else if (!(chosen_.recorded.contains(key) && is_legal(chosen_.recorded.at(key))) &&
             !is_legal(schedule::default_schedule(made.fused.kernel, machine_, chosen_.winograd))) {
    internal_error("the default schedule is illegal: " + reason() + "\n" +
                   print(made.fused.kernel));
  }
  return std::get<std::vector<Nest>>(std::move(applied));
}

}  // namespace minitvm::lower
