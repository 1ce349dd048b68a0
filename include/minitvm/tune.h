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
  /// What the tuner is working on, such as a kernel's name or "confirming".
  std::string activity;
  double seconds = 0;
  /// The fraction of the work that is done, from 0 to 1.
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
  /// The file of tuning records. If it is empty, the one in the cache's folder is used.
  std::filesystem::path database;
  /// Whether schedules may use Winograd's method, as in CompileOptions.
  bool winograd = true;

  /// The seconds for everything, the last compile and the confirmation included.
  double budget = 60;
  /// The most candidates to measure, for all kernels together.
  std::optional<int64_t> trials;
  std::string algorithm = "auto";
  autoschedule::Effort effort = autoschedule::Effort::Full;
  uint64_t seed = 42;
  /// The algorithm's parameters, and "repeats".
  std::map<std::string, std::string> options;
  /// If this is set, it is used instead of `algorithm`.
  std::shared_ptr<autoschedule::SearchAlgorithm> custom_algorithm;

  /// Under mpirun, whether all ranks tune together. Only rank 0's graph and database are used.
  bool distributed = false;

  std::function<void(const TuneProgress&)> on_progress;
  std::function<void(const std::string&)> log;
  /// This is called between measurements. Once it returns true, tuning ends without confirming
  /// anything.
  std::function<bool()> should_stop;
};

struct TunedKernel {
  std::string name;
  std::vector<std::string> sources;
  /// The number of calls in one run of the model.
  int64_t calls = 0;
  /// These figures are for one call. The two times are equal unless the kernel got a new schedule.
  double flops = 0;
  double seconds_before = 0;
  double seconds_after = 0;
  autoschedule::ScheduleConfig schedule_before;
  autoschedule::ScheduleConfig schedule_after;
  /// The default schedule's time when the kernel runs alone, as it does in the search.
  double default_seconds = 0;
  /// The search has no trials if the kernel takes too little time to be worth tuning.
  autoschedule::SearchStats search;
};

struct TuneResult {
  std::string target;
  int threads = 0;
  std::map<std::string, Shape> input_shapes;
  /// The times of one run of the model, untuned and as later compiles will make it. They are
  /// measured side by side.
  double seconds_before = 0;
  double seconds_after = 0;
  /// Whether new schedules proved faster end to end. Only then do later compiles use them.
  bool improved = false;
  bool interrupted = false;
  int64_t trials = 0;
  int64_t valid_trials = 0;
  /// How long tuning took.
  double seconds = 0;
  /// The kernels are listed with the slowest first.
  std::vector<TunedKernel> kernels;

  double speedup() const { return seconds_after > 0 ? seconds_before / seconds_after : 1; }
  /// Returns a report as a self-contained page.
  std::string html() const;
};

/// Searches for faster schedules, and records them for later compiles with the same target and
/// thread count.
TuneResult tune(const Graph& graph, const TuneOptions& options = {});

/// Writes the tuning records as JSON. An empty `database` stands for the one in the cache's folder.
void export_records(const std::filesystem::path& json, const std::filesystem::path& database = {});
/// Adds the records of a JSON file to the database. Returns how many records were new.
int64_t import_records(const std::filesystem::path& json,
                       const std::filesystem::path& database = {});

}  // namespace minitvm
