#pragma once

#include <minitvm/autoschedule.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

struct TuneProgress {
  /// Such as the kernel's name, or "confirming".
  std::string activity;
  double seconds = 0;
  /// From 0 to 1.
  double done = 0;
  int64_t trials = 0;
  /// The model's expected speed, over its untuned speed.
  double speedup = 1;
};

struct TuneOptions {
  Target target;
  int threads = 0;
  /// Shapes to fix, by input name.
  std::map<std::string, Shape> shapes;
  /// The values at which named sizes are tuned. The model still takes any.
  std::map<std::string, int64_t> dims;
  /// The records, if not those in the cache's folder.
  std::filesystem::path database;
  /// As in CompileOptions.
  bool winograd = true;

  /// Seconds for everything, the last compile and the confirmation included.
  double budget = 60;
  /// For all kernels together.
  std::optional<int64_t> trials;
  std::string algorithm = "auto";
  autoschedule::Effort effort = autoschedule::Effort::Full;
  uint64_t seed = 42;
  /// The algorithm's parameters, and "repeats".
  std::map<std::string, std::string> options;
  /// Used instead of `algorithm`.
  std::shared_ptr<autoschedule::SearchAlgorithm> custom_algorithm;

  /// Under mpirun, whether all ranks tune together. Only rank 0's graph and database are used.
  bool distributed = false;

  std::function<void(const TuneProgress&)> on_progress;
  std::function<void(const std::string&)> log;
  /// Asked between measurements. Once it says so, tuning ends without confirming anything.
  std::function<bool()> should_stop;
};

struct TunedKernel {
  std::string name;
  std::vector<std::string> sources;
  /// In one run of the model.
  int64_t calls = 0;
  /// Of one call. Times after tuning are those before, unless the kernel got a new schedule.
  double flops = 0;
  double seconds_before = 0;
  double seconds_after = 0;
  autoschedule::ScheduleConfig schedule_before;
  autoschedule::ScheduleConfig schedule_after;
  /// The default schedule's time on its own, which the search's times compare with.
  double default_seconds = 0;
  /// Has no trials if the kernel was not worth any.
  autoschedule::SearchStats search;
};

struct TuneResult {
  std::string target;
  int threads = 0;
  std::map<std::string, Shape> input_shapes;
  /// One run of the model, untuned and as later compiles will make it, timed side by side.
  double seconds_before = 0;
  double seconds_after = 0;
  /// Whether new schedules proved faster end to end. Only then do later compiles use them.
  bool improved = false;
  bool interrupted = false;
  int64_t trials = 0;
  int64_t valid_trials = 0;
  /// How long tuning took.
  double seconds = 0;
  /// The slowest first.
  std::vector<TunedKernel> kernels;

  double speedup() const { return seconds_after > 0 ? seconds_before / seconds_after : 1; }
  /// A self-contained page.
  std::string html() const;
};

/// Searches for faster schedules, and records them for later compiles with the same target and
/// thread count.
TuneResult tune(const Graph& graph, const TuneOptions& options = {});

/// Tuning records as JSON. An empty `database` stands for the one in the cache's folder.
void export_records(const std::filesystem::path& json, const std::filesystem::path& database = {});
/// Adds to what the database holds. Returns how many records were new.
int64_t import_records(const std::filesystem::path& json,
                       const std::filesystem::path& database = {});

}  // namespace minitvm
