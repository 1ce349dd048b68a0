#include "jobs/tune/tune.h"

#include <cmath>

#include "compile/library/sample_inputs.h"
#include "graph/model/open_model.h"
#include "jobs/tune/confirm.h"
#include "jobs/tune/kernel_search.h"
#include "jobs/tune/settings.h"
#include "jobs/tune/shares.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using namespace tuning;

/// With less, a kernel's search would be over before it had learnt anything.
constexpr double kLeastSeconds = 0.7;
constexpr double kLeastTrials = 4;

class Tuner {
 public:
  Tuner(const Graph& graph, TuneOptions options, const cluster::Team& team)
      : graph_(specialized_for_sizes(graph, options.shapes, options.dims)),
        options_(std::move(options)),
        team_(team) {}

  TuneResult run() {
    show("compiling");
    Model model(graph_, compile_options({}), options_.dims);
    records_.emplace(Records::location(options_.database));  // not before the model proves sound
    crew_.emplace(team_, model.optimized());
    result_ = {.target = options_.target.name(),
               .threads = setting_.threads,
               .input_shapes = shapes_of(model.inputs())};
    for (const ModelKernel& each : model.kernels()) add_kernel(model, each);

    double reserve = seconds_to_confirm(model, !model.recorded().empty(), race_seconds());
    if (!options_.dims.empty()) reserve += reserve + clock_.seconds() + seconds_to_carry_over();
    search_all(model, options_.budget - reserve);

    if (!is_stopped()) {
      show("confirming");
      const Verdict verdict = settle(model, found_);
      describe(verdict);
      if (verdict.is_new && !options_.dims.empty()) carry_over(verdict.winners);
    }
    result_.seconds = clock_.seconds();
    crew_->dismiss(result_);
    show("done", 1);
    return result_;
  }

 private:
  /// A kernel of the model, beside its entry in the result.
  struct Subject {
    Task task;
    SearchSpace space;
    double seconds = 0;
    /// The best time so far, over the default's.
    double ratio = 1;
  };

  CompileOptions compile_options(const std::map<std::string, int64_t>& dims) const {
    return {.target = options_.target,
            .threads = options_.threads,
            .shapes = options_.shapes,
            .dims = dims,
            .database = Records::location(options_.database),
            .winograd = options_.winograd};
  }
  double race_seconds() const { return std::min(0.025 * options_.budget, 5.0); }
  double seconds_to_carry_over() const { return 0.04 * options_.budget; }

  Task task_of(const Model& model, const Kernel& kernel) const {
    MeasureOptions conditions = model.conditions();
    conditions.repeats = settings_.repeats;
    return {kernel, conditions};
  }

  void add_kernel(const Model& model, const ModelKernel& each) {
    const Task task = task_of(model, each.kernel);
    Subject& subject = subjects_.emplace_back(Subject{task, task.derive_space(), each.seconds});
    if (const std::optional<Trial> best = KernelRecords(*records_, task, subject.space).best()) {
      propose(subject, best->point, best->measurement.seconds);
    }
    const auto calls = static_cast<double>(std::max<int64_t>(each.calls, 1));
    const ScheduleConfig usual = task.default_schedule();
    result_.kernels.push_back({.name = each.kernel.name(),
                               .sources = each.kernel.sources(),
                               .calls = each.calls,
                               .flops = each.flops / calls,
                               .seconds_before = each.seconds / calls,
                               .seconds_after = each.seconds / calls,
                               .schedule_before = usual,
                               .schedule_after = usual});
  }

  void propose(Subject& subject, const Point& point, double ratio) {
    const ScheduleConfig config = subject.space.config(point);
    const bool is_gain = ratio < 1 && config != subject.task.default_schedule();
    subject.ratio = is_gain ? ratio : 1;
    found_.erase(subject.task.kernel().key());
    if (is_gain) found_[subject.task.kernel().key()] = config;
  }

  /// The slowest kernel first. What one leaves of its share goes to the rest.
  void search_all(const Model& model, double deadline) {
    if (options_.effort == Effort::None) return;
    if (deadline < clock_.seconds() + kLeastSeconds) {
      log(fmt::format("no time is left to search: one compile takes {:.1f} s",
                      model.build_seconds()));
    }
    Ints queue = sequence(0, subjects_.size());
    std::erase_if(queue, [&](int64_t i) {
      return subjects_[i].seconds <= 0 || subjects_[i].space.size() < 2;
    });
    for (; !queue.empty() && !is_stopped(); queue = part(queue, 1)) {
      const auto times = map_each(queue, [&](int64_t i) { return subjects_[i].seconds; });
      const double seconds_left = deadline - clock_.seconds();
      SearchLimits limits{.trials = INT32_MAX,
                          .seconds = first_share(times, seconds_left, kLeastSeconds)};
      if (options_.trials) {
        const auto left = static_cast<double>(*options_.trials - result_.trials);
        limits.trials = std::lround(first_share(times, left, kLeastTrials));
      }
      if (limits.trials <= 0 || seconds_left < kLeastSeconds / 2) break;
      try {
        search(subjects_[queue[0]], result_.kernels[queue[0]], limits);
      } catch (const DoesNotRun& error) {
        log(fmt::format("{} stays untuned: {}", result_.kernels[queue[0]].name, error.what()));
      }
    }
  }

  void search(Subject& subject, TunedKernel& report, SearchLimits limits) {
    const Stopwatch setup;
    show(report.name);
    log(fmt::format("{}: {:.3g} points, {:.1f} s", report.name, subject.space.size(),
                    limits.seconds));
    crew_->assign(subject.task);
    Measurer measurer(subject.task);
    measurer.limit_compile_time(std::max(options_.budget / 30, 1.0));
    report.default_seconds = measurer.default_seconds();
    KernelSearch problem(measurer, subject.space,
                         {.records = KernelRecords(*records_, subject.task, subject.space),
                          .crew = team_.size() > 1 ? &*crew_ : nullptr,
                          .helpings = std::clamp<int64_t>(std::lround(limits.seconds), 2, 12)});
    limits.seconds -= setup.seconds();
    limits.should_stop = [this] { return is_stopped(); };
    limits.log = options_.log;
    limits.on_trial = [&](const Trial& trial) {
      ++result_.trials;
      result_.valid_trials += trial.measurement.is_valid() ? 1 : 0;
      subject.ratio = std::min(subject.ratio, trial.measurement.seconds / report.default_seconds);
      show(report.name);
    };
    log_failures(limits);
    report.search = settings_.algorithm->search(problem, limits);
    if (const std::optional<Trial>& best = report.search.best) {
      propose(subject, best->point, best->measurement.seconds / report.default_seconds);
    }
  }

  /// Confirms, and records the winners.
  Verdict settle(Model& model, const Schedules& found) {
    const Schedules stored = model.recorded();
    Verdict verdict =
        confirm(model, stored, found, race_seconds(), std::bind_front(&Tuner::log, this));
    std::map<std::string, std::optional<ScheduleConfig>> changes;
    for (const auto& [key, config] : stored) changes[key] = std::nullopt;
    for (const auto& [key, config] : verdict.winners) changes[key] = config;
    if (verdict.winners != stored) records_->set_winners(setting_, changes);
    return verdict;
  }

  void describe(const Verdict& verdict) {
    result_.improved = verdict.is_new;
    result_.seconds_before = verdict.seconds_before;
    result_.seconds_after = verdict.seconds_after;
    for (size_t i = 0; i < subjects_.size(); ++i) {
      const std::string key = subjects_[i].task.kernel().key();
      subjects_[i].ratio = verdict.ratios.contains(key) ? verdict.ratios.at(key) : 1;
      result_.kernels[i].seconds_after *= subjects_[i].ratio;
      if (verdict.winners.contains(key))
        result_.kernels[i].schedule_after = verdict.winners.at(key);
    }
  }

  /// A compile that fixes the sizes has kernels of its own. They get to try the winners' choices.
  void carry_over(const Schedules& winners) {
    show("fixing the sizes");
    Model fixed(graph_, compile_options(options_.dims), {});
    const double deadline =
        options_.budget - seconds_to_confirm(fixed, !fixed.recorded().empty(), race_seconds());
    Schedules found;
    for (const ModelKernel& each : fixed.kernels()) {
      if (clock_.seconds() > deadline || is_stopped()) break;
      const auto twin =
          std::ranges::find(result_.kernels, each.kernel.sources(), &TunedKernel::sources);
      if (twin == result_.kernels.end()) continue;
      const Subject& subject = subjects_[twin - result_.kernels.begin()];
      const auto winner = winners.find(subject.task.kernel().key());
      if (winner == winners.end()) continue;
      if (const auto config = likeness(subject, winner->second, task_of(fixed, each.kernel))) {
        found[each.kernel.key()] = *config;
      }
    }
    if (!found.empty() && !is_stopped()) settle(fixed, found);
  }

  /// The schedule of `task` that chooses as `winner` does, if its result is right.
  std::optional<ScheduleConfig> likeness(const Subject& subject, const ScheduleConfig& winner,
                                         const Task& task) const {
    const SearchSpace space = task.derive_space();
    for (const Trial& trial : KernelRecords(*records_, subject.task, subject.space).trials(1)) {
      if (subject.space.config(trial.point) != winner) continue;
      ScheduleConfig config = space.config(space.nearest(subject.space.values(trial.point)));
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
    for (const Subject& subject : subjects_) {
      before += subject.seconds;
      after += subject.seconds * subject.ratio;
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
  const cluster::Team& team_;
  std::optional<Crew> crew_;
  const Settings settings_ = settings_of(options_);
  const Setting setting_ = setting_of(options_.target, options_.threads);
  std::optional<Records> records_;
  /// In the order of the result's kernels.
  std::vector<Subject> subjects_;
  Schedules found_;
  TuneResult result_;
};

}  // namespace

TuneResult tuning::take_part(const Graph* graph, const TuneOptions& options) {
  const cluster::Team team(options.distributed);
  const Setting setting = setting_of(options.target, options.threads);
  team.expect_same("processor", setting_of(Target(), 1).target);
  team.expect_same("target", setting.target);
  team.expect_same("number of threads", std::to_string(setting.threads));
  return team.is_root() ? Tuner(*graph, options, team).run() : serve(team, options);
}

TuneResult tune(const Graph& graph, const TuneOptions& options) {
  return take_part(&graph, options);
}

}  // namespace minitvm
