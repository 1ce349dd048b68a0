#pragma once

// Measures the schedules of one kernel. Several worker processes compile candidates in parallel,
// and one more then checks and times them one after another. So a candidate that crashes or hangs
// costs one trial and not the search. The default schedule is timed just before and after each
// candidate, which cancels changes in the machine's speed.

#include <minitvm/error.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "backend/codegen/codegen.h"
#include "backend/schedule/apply.h"
#include "jobs/tune/harness.h"
#include "jobs/tune/worker.h"

namespace minitvm::tuning {

/// The default schedule fails with these sizes, so nothing can be checked against it.
class DoesNotRun : public Error {
 public:
  using Error::Error;
};

/// The implementation of the public PerformanceMeasurer.
class Measurer {
 public:
  /// This is `schedule::apply`, unless a test wants faulty code.
  using Lowering = std::function<decltype(schedule::apply)>;

  /// Throws DoesNotRun.
  explicit Measurer(Task task, Lowering lowering = schedule::apply);

  const Task& task() const { return task_; }
  int64_t batch_size() const;
  double default_seconds() const { return default_seconds_; }
  /// Times are scaled to the machine's speed when the default schedule was first timed.
  std::vector<Measurement> measure(const std::vector<ScheduleConfig>& configs);

  double incumbent() const { return incumbent_; }
  double compile_limit() const { return compile_limit_; }
  /// Reports a time that some schedule has reached. Candidates that are far slower than the best
  /// such time are cut short.
  void add_incumbent(double seconds) { incumbent_ = std::min(incumbent_, seconds); }
  void limit_compile_time(double seconds) { compile_limit_ = seconds; }

 private:
  /// A library's bytes.
  using File = std::shared_ptr<const std::string>;
  struct Compiled {
    /// This is null if compiling failed.
    File library;
    Measurement measurement;
  };

  std::vector<Compiled> compile(const std::vector<ScheduleConfig>& configs);
  Measurement run(const Compiled& candidate);
  double time_default(int64_t repeats);

  // These two are called in workers.
  Message serve_compile(const Message& request);
  Message serve_run(const Message& request);

  Task task_;
  Lowering lowering_;
  std::vector<Sample> samples_;
  double compile_limit_ = 30;
  double incumbent_ = std::numeric_limits<double>::infinity();
  double default_seconds_ = 0;
  File default_library_;
  /// The libraries of the fastest candidates are kept, since searches often time those again.
  std::map<std::string, Compiled> fastest_;

  // These start empty. A compiling worker fills its own copy of the first, and the running worker
  // its copy of the second.
  codegen::CompiledNests compiled_nests_;
  std::optional<Harness> harness_;

  std::deque<Worker> compilers_;
  Worker runner_;
};

}  // namespace minitvm::tuning
