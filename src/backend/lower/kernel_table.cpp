#include "backend/lower/kernel_table.h"

#include "backend/ir/overflow.h"
#include "backend/ir/print.h"
#include "backend/schedule/apply.h"
#include "support/base/error.h"
#include "support/base/hash.h"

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
  auto [config, nests] = choose_schedule(made, entry->first);
  made.schedule = std::move(config);
  const Buffers prepared = schedule::prepared_buffers(nests);
  for (Nest& nest : nests) {
    const Buffer target = nest.params.back();
    nest.name = made.name + (target->role == Role::Local ? "." + nest.name : "");
    const Ints sizes = map_each(nest.sizes, [&](const Symbol& size) {
      return static_cast<int64_t>(index_of(fused.kernel.sizes, size));
    });
    if (contains(prepared, target)) {
      made.nests.push_back({std::move(nest), sizes});
    } else {
      add_overflow_flags(nest);
      made.nests.push_back({nest, sizes, nests_.size()});
      nests_.push_back(std::move(nest));
    }
  }
  return made;
}

size_t KernelTable::add_nest(Nest nest, const std::string& stem) {
  const auto [entry, is_new] = nests_by_key_.try_emplace(digest(print(nest)), nests_.size());
  nest.name = fmt::format("scalars{}_{}", nests_.size(), stem);
  if (is_new) nests_.push_back(std::move(nest));
  return entry->second;
}

schedule::Scheduled KernelTable::choose_schedule(const ScheduledKernel& made,
                                                 const std::string& key) const {
  const Kernel& kernel = made.fused.kernel;
  for (const autoschedule::Schedules* given : {&chosen_.demanded, &chosen_.recorded}) {
    if (!given->contains(key)) continue;
    auto applied = schedule::apply(kernel, given->at(key), machine_);
    if (applied.index() == 0) return {given->at(key), std::get<0>(std::move(applied))};
    if (given == &chosen_.demanded) {
      fail("cannot schedule {}: {}", made.name, std::get<schedule::Refusal>(applied).reason);
    }
  }
  return schedule::schedule_by_default(kernel, machine_, chosen_.winograd);
}

}  // namespace minitvm::lower
