#include "jobs/tune/confirm.h"

#include <fmt/core.h>

namespace minitvm::tuning {
namespace {

/// Builds of the model, each with other schedules. The first is untuned.
class Field {
 public:
  Field(Model& model, const Log& log) : model_(model), log_(log), builds_{model.untuned()} {}

  /// The position of the build with these schedules, or 0 if its results are wrong.
  int64_t enter(const Schedules& schedules) {
    if (contains(schedules_, schedules))
      return static_cast<int64_t>(index_of(schedules_, schedules));
    const Executable build = model_.build(schedules);
    if (const std::string fault = model_.fault_in(build); !fault.empty()) {
      log_("passing over schedules that change the model's result: " + fault);
      return 0;
    }
    schedules_.push_back(schedules);
    builds_.push_back(build);
    return std::ssize(builds_) - 1;
  }

  const Schedules& schedules(size_t position) const { return schedules_[position]; }
  const std::vector<Executable>& builds() const { return builds_; }

 private:
  Model& model_;
  const Log& log_;
  std::vector<Schedules> schedules_{{}};
  std::vector<Executable> builds_;
};

/// A later build's schedule has to beat an earlier one's.
Schedules best_of_each(const Model& model, const Field& field,
                       const std::vector<KernelLaps>& laps) {
  Schedules best;
  for (const ModelKernel& each : model.kernels()) {
    const std::string& name = each.kernel.name();
    const std::string key = each.kernel.key();
    if (!laps[0].contains(name)) continue;
    size_t holder = 0;
    for (size_t i = 1; i < laps.size(); ++i) {
      if (!field.schedules(i).contains(key)) continue;
      if (is_faster(laps[i].at(name), laps[holder].at(name))) holder = i;
    }
    if (holder != 0) best[key] = field.schedules(holder).at(key);
  }
  return best;
}

std::map<std::string, double> ratios_of(const Schedules& winners, const Model& model,
                                        const Field& field, const std::vector<KernelLaps>& laps) {
  std::map<std::string, double> ratios;
  for (const ModelKernel& each : model.kernels()) {
    const std::string& name = each.kernel.name();
    const auto winner = winners.find(each.kernel.key());
    for (size_t i = 1; i < laps.size() && winner != winners.end(); ++i) {
      if (!contains(field.schedules(i), *winner) || !laps[0].contains(name)) continue;
      ratios[winner->first] = ratio(laps[i].at(name), laps[0].at(name));
    }
  }
  return ratios;
}

}  // namespace

Verdict confirm(Model& model, const Schedules& recorded, const Schedules& found,
                double race_seconds, const Log& log, const Races& races) {
  Field field(model, log);
  const int64_t old = field.enter(recorded);
  Schedules all = found;
  all.insert(recorded.begin(), recorded.end());
  field.enter(all);
  if (field.builds().size() == 1) {
    const double seconds = median(races.whole(field.builds(), model.inputs(), 0).front());
    return {.seconds_before = seconds, .seconds_after = seconds};
  }
  const std::vector<KernelLaps> by_kernel =
      races.by_kernel(field.builds(), model.inputs(), race_seconds);
  const int64_t mixed = field.enter(best_of_each(model, field, by_kernel));

  Ints finalists{0};
  for (const int64_t each : {old, mixed}) {
    if (!contains(finalists, each)) finalists.push_back(each);
  }
  const std::vector<Laps> laps =
      races.whole(pick(field.builds(), finalists), model.inputs(), race_seconds);
  const auto laps_of = [&](int64_t position) { return laps[index_of(finalists, position)]; };
  const auto share = [&](int64_t position) { return ratio(laps_of(position), laps[0]); };
  log(fmt::format(
      "against the untuned model, the recorded schedules take {:.3f} and the new {:.3f}",
      share(old), share(mixed)));
  int64_t winner = share(old) < 1 ? old : 0;
  if (share(mixed) < 1 && is_faster(laps_of(mixed), laps_of(winner))) winner = mixed;
  return {.winners = field.schedules(winner),
          .is_new = winner != 0 && winner != old,
          .seconds_before = median(laps[0]),
          .seconds_after = median(laps[0]) * share(winner),
          .ratios = ratios_of(field.schedules(winner), model, field, by_kernel)};
}

double seconds_to_confirm(const Model& model, bool has_recorded, double race_seconds) {
  const size_t builds = has_recorded ? 3 : 2;
  return (static_cast<double>(builds) * model.build_seconds()) +
         (2 * std::max(race_seconds, least_race_seconds(builds, model.run_seconds())));
}

}  // namespace minitvm::tuning
