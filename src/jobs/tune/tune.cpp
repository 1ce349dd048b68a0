// Tunes a whole model. The untuned model is profiled, and the budget is divided among its kernels
// by their times. Each kernel is searched on its own, and the best schedules are then confirmed in
// whole builds of the model before they are recorded.

#include "jobs/tune/tune.h"

#include <cmath>

#include "compile/library/sample_inputs.h"
#include "compile/pipeline/options.h"
#include "graph/model/open_model.h"
#include "jobs/tune/budget.h"
#include "jobs/tune/confirm.h"
#include "jobs/tune/kernel_search.h"
#include "jobs/tune/options.h"
#include "jobs/tune/settings.h"
#include "support/base/error.h"

namespace minitvm::tuning {
namespace {

/// With less time or fewer trials than these, a kernel's search would end before it had learnt
/// anything.
constexpr double kLeastSeconds = 0.7;
constexpr double kLeastTrials = 4;

class Tuner {
 public:
  Tuner(const Graph& graph, TuneOptions options, const mpi::Team& team)
      : graph_(specialized_for_sizes(graph, options.shapes, options.dims)),
        options_(std::move(options)),
        team_(team) {}

  TuneResult run(const Example& example = {}) {
    show("compiling");
    Model model(graph_, compile_options({}), options_.dims, example);
    records_.emplace(Records::location(options_.database));  // not before the model proves sound
    coordinator_.emplace(team_, model.optimized());
    result_ = {.target = options_.target.name(),
               .threads = platform_.threads,
               .input_shapes = shapes_of(model.inputs())};
    for (const ModelKernel& each : model.kernels()) add_kernel(model, each);

    double reserve = seconds_to_confirm(model, !model.recorded().empty(), timing_seconds());
    if (!options_.dims.empty()) reserve += reserve + clock_.seconds() + seconds_to_transfer();
    search_all(model, options_.budget - reserve);

    if (!is_stopped()) {
      show("confirming");
      const Confirmation confirmation = confirm_and_record(model, found_);
      describe(confirmation);
      if (confirmation.is_new && !options_.dims.empty())
        transfer_to_fixed_sizes(confirmation.winners);
    }
    result_.seconds = clock_.seconds();
    coordinator_->finish(result_);
    show("done", 1);
    return result_;
  }

 private:
  /// The state of the search for one of the model's kernels.
  struct KernelEntry {
    Task task;
    SearchSpace space;
    ScheduleConfig default_config;
    double seconds = 0;
    /// The best time so far, divided by the default schedule's.
    double ratio = 1;
  };

  CompileOptions compile_options(const std::map<std::string, int64_t>& dims) const {
    auto options = options_from<CompileOptions>(options_);
    options.dims = dims;
    options.database = Records::location(options_.database);
    return options;
  }
  double timing_seconds() const { return std::min(0.025 * options_.budget, 5.0); }
  double seconds_to_transfer() const { return 0.04 * options_.budget; }

  Task task_of(const Model& model, const Kernel& kernel) const {
    MeasureOptions conditions = model.conditions();
    conditions.repeats = settings_.repeats;
    return {kernel, conditions};
  }

  void add_kernel(const Model& model, const ModelKernel& each) {
    const Task task = task_of(model, each.kernel);
    KernelEntry& entry = entries_.emplace_back(
        KernelEntry{task, task.derive_space(), task.default_schedule(), each.seconds});
    if (const std::optional<Trial> best = KernelRecords(*records_, task, entry.space).best()) {
      propose(entry, best->point, best->measurement.seconds);
    }
    const auto calls = static_cast<double>(std::max<int64_t>(each.calls, 1));
    result_.kernels.push_back({.name = each.kernel.name(),
                               .sources = each.kernel.sources(),
                               .calls = each.calls,
                               .flops = each.flops / calls,
                               .seconds_before = each.seconds / calls,
                               .seconds_after = each.seconds / calls,
                               .schedule_before = entry.default_config,
                               .schedule_after = entry.default_config});
  }

  void propose(KernelEntry& entry, const Point& point, double ratio) {
    const ScheduleConfig config = entry.space.config(point);
    const bool is_gain = ratio < 1 && config != entry.default_config;
    entry.ratio = is_gain ? ratio : 1;
    found_.erase(entry.task.kernel().key());
    if (is_gain) found_[entry.task.kernel().key()] = config;
  }

  /// Searches the slowest kernel first. Any budget that a kernel does not use goes to the rest.
  void search_all(const Model& model, double deadline) {
    if (options_.effort == Effort::None) return;
    if (deadline < clock_.seconds() + kLeastSeconds) {
      log(fmt::format("no time is left to search: one compile takes {:.1f} s",
                      model.build_seconds()));
    }
    Ints queue = sequence(0, entries_.size());
    std::erase_if(
        queue, [&](int64_t i) { return entries_[i].seconds <= 0 || entries_[i].space.size() < 2; });
    for (; !queue.empty() && !is_stopped(); queue = part(queue, 1)) {
      const auto times = map_each(queue, [&](int64_t i) { return entries_[i].seconds; });
      const double seconds_left = deadline - clock_.seconds();
      SearchLimits limits{.trials = INT32_MAX,
                          .seconds = budget_of_first(times, seconds_left, kLeastSeconds)};
      if (options_.trials) {
        const auto left = static_cast<double>(*options_.trials - result_.trials);
        limits.trials = std::lround(budget_of_first(times, left, kLeastTrials));
      }
      if (limits.trials <= 0 || seconds_left < kLeastSeconds / 2) break;
      try {
        search(entries_[queue[0]], result_.kernels[queue[0]], limits);
      } catch (const DoesNotRun& error) {
        log(fmt::format("{} stays untuned: {}", result_.kernels[queue[0]].name, error.what()));
      }
    }
  }

  void search(KernelEntry& entry, TunedKernel& report, SearchLimits limits) {
    const Stopwatch setup;
    show(report.name);
    log(fmt::format("{}: {:.3g} points, {:.1f} s", report.name, entry.space.size(),
                    limits.seconds));
    coordinator_->assign(entry.task);
    Measurer measurer(entry.task);
    measurer.limit_compile_time(std::max(options_.budget / 30, 1.0));
    report.default_seconds = measurer.default_seconds();
    KernelSearch problem(
        measurer, entry.space,
        {.records = KernelRecords(*records_, entry.task, entry.space),
         .coordinator = team_.size() > 1 ? &*coordinator_ : nullptr,
         .chunks_per_rank = std::clamp<int64_t>(std::lround(limits.seconds), 2, 12)});
    limits.seconds -= setup.seconds();
    limits.should_stop = [this] { return is_stopped(); };
    limits.log = options_.log;
    limits.on_trial = [&](const Trial& trial) {
      ++result_.trials;
      result_.valid_trials += trial.measurement.is_valid() ? 1 : 0;
      entry.ratio = std::min(entry.ratio, trial.measurement.seconds / report.default_seconds);
      show(report.name);
    };
    log_failures(limits);
    report.search = settings_.algorithm->search(problem, limits);
    if (const std::optional<Trial>& best = report.search.best) {
      propose(entry, best->point, best->measurement.seconds / report.default_seconds);
    }
  }

  /// Confirms the schedules that were found, and records the winners.
  Confirmation confirm_and_record(Model& model, const Schedules& found) {
    const Schedules stored = model.recorded();
    Confirmation confirmation =
        confirm(model, stored, found, timing_seconds(), std::bind_front(&Tuner::log, this));
    std::map<std::string, std::optional<ScheduleConfig>> changes;
    for (const auto& [key, config] : stored) changes[key] = std::nullopt;
    for (const auto& [key, config] : confirmation.winners) changes[key] = config;
    if (confirmation.winners != stored) records_->set_winners(platform_, changes);
    return confirmation;
  }

  void describe(const Confirmation& confirmation) {
    result_.improved = confirmation.is_new;
    result_.seconds_before = confirmation.seconds_before;
    result_.seconds_after = confirmation.seconds_after;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const std::string key = entries_[i].task.kernel().key();
      entries_[i].ratio = confirmation.ratios.contains(key) ? confirmation.ratios.at(key) : 1;
      result_.kernels[i].seconds_after *= entries_[i].ratio;
      if (confirmation.winners.contains(key))
        result_.kernels[i].schedule_after = confirmation.winners.at(key);
    }
  }

  /// Compiling with the sizes fixed gives other kernels, which have other keys in the records. This
  /// tries the winners' choices on those kernels too.
  void transfer_to_fixed_sizes(const Schedules& winners) {
    show("fixing the sizes");
    Model fixed(graph_, compile_options(options_.dims), {});
    const double deadline =
        options_.budget - seconds_to_confirm(fixed, !fixed.recorded().empty(), timing_seconds());
    Schedules found;
    for (const ModelKernel& each : fixed.kernels()) {
      if (clock_.seconds() > deadline || is_stopped()) break;
      const auto twin =
          std::ranges::find(result_.kernels, each.kernel.sources(), &TunedKernel::sources);
      if (twin == result_.kernels.end()) continue;
      const KernelEntry& entry = entries_[twin - result_.kernels.begin()];
      const auto winner = winners.find(entry.task.kernel().key());
      if (winner == winners.end()) continue;
      if (const auto config = transferred(entry, winner->second, task_of(fixed, each.kernel))) {
        found[each.kernel.key()] = *config;
      }
    }
    if (!found.empty() && !is_stopped()) confirm_and_record(fixed, found);
  }

  /// The schedule of `task` that makes the same choices as `winner`, provided that its result is
  /// right.
  std::optional<ScheduleConfig> transferred(const KernelEntry& entry, const ScheduleConfig& winner,
                                            const Task& task) const {
    const SearchSpace space = task.derive_space();
    for (const Trial& trial : KernelRecords(*records_, entry.task, entry.space).trials(1)) {
      if (entry.space.config(trial.point) != winner) continue;
      ScheduleConfig config = space.config(space.nearest(entry.space.values(trial.point)));
      if (config == task.default_schedule()) break;
      if (Measurer(task).measure({config}).front().is_valid()) return config;
      break;
    }
    return std::nullopt;
  }

  bool is_stopped() {
    result_.interrupted = result_.interrupted || (options_.should_stop && options_.should_stop());
    return result_.interrupted;
  }

  void log(const std::string& line) const {
    if (options_.log) options_.log(line);
  }

  void show(const std::string& activity, double done = 0) const {
    if (!options_.on_progress) return;
    double before = 0;
    double after = 0;
    for (const KernelEntry& entry : entries_) {
      before += entry.seconds;
      after += entry.seconds * entry.ratio;
    }
    const double by_trials = static_cast<double>(result_.trials) /
                             static_cast<double>(options_.trials.value_or(INT32_MAX) + 1);
    options_.on_progress(
        {.activity = activity,
         .seconds = clock_.seconds(),
         .done = std::min(std::max({done, clock_.seconds() / options_.budget, by_trials}), 1.0),
         .trials = result_.trials,
         .speedup = after > 0 ? before / after : 1});
  }

  const Stopwatch clock_;
  const Graph graph_;
  const TuneOptions options_;
  const mpi::Team& team_;
  std::optional<Coordinator> coordinator_;
  const Settings settings_ = settings_of(options_);
  const Platform platform_ = platform_of(options_.target, options_.threads);
  std::optional<Records> records_;
  /// These are in the same order as the result's kernels.
  std::vector<KernelEntry> entries_;
  Schedules found_;
  TuneResult result_;
};

}  // namespace

TuneResult tune_on_this_rank(const Graph* graph, const TuneOptions& options) {
  const mpi::Team team(options.distributed);
  const Platform platform = platform_of(options.target, options.threads);
  team.expect_same("processor", platform_of(Target(), 1).target);
  team.expect_same("target", platform.target);
  team.expect_same("number of threads", std::to_string(platform.threads));
  return team.is_root() ? Tuner(*graph, options, team).run() : serve_coordinator(team, options);
}

TuneResult tune_on(const Graph& graph, const Example& example, const TuneOptions& options) {
  const mpi::Team alone(false);
  return Tuner(graph, options, alone).run(example);
}

}  // namespace minitvm::tuning

minitvm::TuneResult minitvm::tune(const Graph& graph, const TuneOptions& options) {
  return tuning::tune_on_this_rank(&graph, options);
}
