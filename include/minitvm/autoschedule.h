#pragma once

#include <minitvm/executable.h>
#include <minitvm/kernel.h>
#include <minitvm/schedule.h>
#include <minitvm/search_algorithms.h>
#include <minitvm/search_space.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace minitvm::autoschedule {

struct Validation {
  /// Why the schedule is illegal, or empty.
  std::string reason;

  explicit operator bool() const { return reason.empty(); }
};

class ScheduleApplier {
 public:
  /// 0 threads stands for every core.
  explicit ScheduleApplier(Target target = {}, int threads = 0);

  /// Compiles the kernel. Throws Error, with the reason, if the schedule is illegal.
  Executable apply_schedule(const Kernel& kernel, const ScheduleConfig& config) const;
  Validation validate_schedule(const Kernel& kernel, const ScheduleConfig& config) const;
  /// Returns the loop nests that the schedule gives, as readable text.
  std::string loop_nests(const Kernel& kernel, const ScheduleConfig& config) const;
  /// Returns the schedule that the kernel gets without tuning.
  ScheduleConfig default_schedule(const Kernel& kernel) const;

 private:
  Target target_;
  int threads_;
};

struct MeasureOptions {
  /// The target must be one that this machine can run.
  Target target;
  int threads = 0;
  /// Sets of inputs, by name. Without any, two are generated.
  std::vector<NamedTensors> inputs;
  /// The named sizes of generated inputs. One that is not given is 64.
  std::map<std::string, int64_t> dims;
  /// The number of timed runs of each candidate. A candidate that is clearly slower gets fewer.
  int64_t repeats = 10;
  /// Whether constants come from main memory on each run, as those of a large model do.
  bool cold_constants = false;
  /// A candidate is stopped at this many times the best time so far.
  double patience = 5;
  /// Whether the default schedule and the derived space may use Winograd's method.
  bool winograd = true;
};

/// Compiles, checks and times schedules in worker processes, so that a crash or a hang costs one
/// trial. Each result is checked against that of the default schedule.
class PerformanceMeasurer {
 public:
  explicit PerformanceMeasurer(const Kernel& kernel, const MeasureOptions& options = {});

  Measurement measure(const ScheduleConfig& config);
  /// Compiles the schedules in parallel, and then times them one at a time.
  std::vector<Measurement> measure(const std::vector<ScheduleConfig>& configs);
  /// Returns the cost model's estimate in seconds, without running anything. It is infinite if the
  /// schedule is illegal.
  double estimate(const ScheduleConfig& config) const;
  /// The default schedule's time.
  double default_seconds();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

struct AutoScheduleOptions {
  MeasureOptions measure;
  SearchLimits limits;
  /// Schedules to try first. For one that is not in the space, the most similar point is tried.
  std::vector<ScheduleConfig> seeds;
  /// If false, the search is not told of the default schedule.
  bool start_from_default = true;
  /// The database in which trials are recorded and earlier ones are found. If it is empty, none is
  /// used.
  std::filesystem::path database;
};

/// Searches for one kernel's best schedule.
class AutoScheduler {
 public:
  explicit AutoScheduler(AutoScheduleOptions options = {});

  /// The algorithm is "auto" unless this is called.
  void set_algorithm(std::shared_ptr<SearchAlgorithm> algorithm);

  /// The space that follows from the kernel's loop structure.
  SearchSpace analyze_and_create_search_space(const Kernel& kernel) const;

  /// The fastest schedule found, or the default schedule if no candidate was valid.
  ScheduleConfig auto_schedule(const Kernel& kernel);
  ScheduleConfig auto_schedule(const Kernel& kernel, const SearchSpace& space);
  /// Returns the statistics of the last search.
  const SearchStats& get_stats() const { return stats_; }

  /// Returns the few schedules with the best estimates, without measuring them.
  std::vector<ScheduleConfig> suggest_schedules(const Kernel& kernel, int64_t count = 5) const;

 private:
  AutoScheduleOptions options_;
  std::shared_ptr<SearchAlgorithm> algorithm_;
  SearchStats stats_;
};

}  // namespace minitvm::autoschedule
