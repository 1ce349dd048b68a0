#include "jobs/tune/confirm.h"

#include <fmt/core.h>

namespace minitvm::tuning {
namespace {

/// Builds of the model with different schedules. The first build is the untuned one.
class Builds {
 public:
  Builds(Model& model, const Log& log) : model_(model), log_(log), executables_{model.untuned()} {}

  /// Builds the model with these schedules if that is new, and returns the build's position. It
  /// returns 0 if the build's results are wrong.
  int64_t add(const Schedules& schedules) {
    if (contains(schedules_, schedules))
      return static_cast<int64_t>(index_of(schedules_, schedules));
    const Executable build = model_.build(schedules);
    if (const std::string fault = model_.fault_in(build); !fault.empty()) {
      log_("passing over schedules that change the model's result: " + fault);
      return 0;
    }
    schedules_.push_back(schedules);
    executables_.push_back(build);
    return std::ssize(executables_) - 1;
  }

  const Schedules& schedules(size_t position) const { return schedules_[position]; }
  const std::vector<Executable>& executables() const { return executables_; }

 private:
  Model& model_;
  const Log& log_;
  std::vector<Schedules> schedules_{{}};
  std::vector<Executable> executables_;
};

/// Picks each kernel's fastest schedule. A later build's has to be clearly faster to replace an
/// earlier one's.
Schedules best_of_each(const Model& model, const Builds& builds,
                       const std::vector<KernelTimings>& timings) {
  Schedules best;
  for (const ModelKernel& each : model.kernels()) {
    const std::string& name = each.kernel.name();
    const std::string key = each.kernel.key();
    if (!timings[0].contains(name)) continue;
    size_t fastest = 0;
    for (size_t i = 1; i < timings.size(); ++i) {
      if (!builds.schedules(i).contains(key)) continue;
      if (is_faster(timings[i].at(name), timings[fastest].at(name))) fastest = i;
    }
    if (fastest != 0) best[key] = builds.schedules(fastest).at(key);
  }
  return best;
}

std::map<std::string, double> ratios_of(const Schedules& winners, const Model& model,
                                        const Builds& builds,
                                        const std::vector<KernelTimings>& timings) {
  std::map<std::string, double> ratios;
  for (const ModelKernel& each : model.kernels()) {
    const std::string& name = each.kernel.name();
    const auto winner = winners.find(each.kernel.key());
    for (size_t i = 1; i < timings.size() && winner != winners.end(); ++i) {
      if (!contains(builds.schedules(i), *winner) || !timings[0].contains(name)) continue;
      ratios[winner->first] = ratio(timings[i].at(name), timings[0].at(name));
    }
  }
  return ratios;
}

}  // namespace

Confirmation confirm(Model& model, const Schedules& recorded, const Schedules& found,
                     double timing_seconds, const Log& log, const Timers& timers) {
  Builds builds(model, log);
  const int64_t old = builds.add(recorded);
  Schedules all = found;
  all.insert(recorded.begin(), recorded.end());
  builds.add(all);
  if (builds.executables().size() == 1) {
    const double seconds = median(timers.whole(builds.executables(), model.inputs(), 0).front());
    return {.seconds_before = seconds, .seconds_after = seconds};
  }
  const std::vector<KernelTimings> by_kernel =
      timers.by_kernel(builds.executables(), model.inputs(), timing_seconds);
  const int64_t mixed = builds.add(best_of_each(model, builds, by_kernel));

  Ints finalists{0};
  for (const int64_t each : {old, mixed}) {
    if (!contains(finalists, each)) finalists.push_back(each);
  }
  const std::vector<Timings> timings =
      timers.whole(pick(builds.executables(), finalists), model.inputs(), timing_seconds);
  const auto timings_of = [&](int64_t position) { return timings[index_of(finalists, position)]; };
  const auto relative_time = [&](int64_t position) {
    return ratio(timings_of(position), timings[0]);
  };
  log(fmt::format(
      "against the untuned model, the recorded schedules take {:.3f} and the new {:.3f}",
      relative_time(old), relative_time(mixed)));
  int64_t winner = relative_time(old) < 1 ? old : 0;
  if (relative_time(mixed) < 1 && is_faster(timings_of(mixed), timings_of(winner))) winner = mixed;
  return {.winners = builds.schedules(winner),
          .is_new = winner != 0 && winner != old,
          .seconds_before = median(timings[0]),
          .seconds_after = median(timings[0]) * relative_time(winner),
          .ratios = ratios_of(builds.schedules(winner), model, builds, by_kernel)};
}

double seconds_to_confirm(const Model& model, bool has_recorded, double timing_seconds) {
  const size_t builds = has_recorded ? 3 : 2;
  return (static_cast<double>(builds) * model.build_seconds()) +
         (2 * std::max(timing_seconds, least_timing_seconds(builds, model.run_seconds())));
}

}  // namespace minitvm::tuning
