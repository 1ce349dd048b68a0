#pragma once

#include <minitvm/error.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "backend/codegen/codegen.h"
#include "backend/schedule/apply.h"
#include "jobs/tune/rig.h"
#include "jobs/tune/worker.h"

namespace minitvm::tuning {

/// The default schedule fails with these sizes, so nothing can be checked against it.
class DoesNotRun : public Error {
 public:
  using Error::Error;
};

/// What stands behind the public PerformanceMeasurer.
class Measurer {
 public:
  /// `schedule::apply`, unless a test wants faulty code.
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
  /// Tells of a time that candidates have to beat.
  void add_incumbent(double seconds) { incumbent_ = std::min(incumbent_, seconds); }
  void limit_compile_time(double seconds) { compile_limit_ = seconds; }

 private:
  /// A library's bytes.
  using File = std::shared_ptr<const std::string>;
  struct Compiled {
    /// Null if it failed.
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
  /// The libraries of the fastest candidates, which searches like to time again.
  std::map<std::string, Compiled> contenders_;

  // Each worker fills its own copy of one of these.
  codegen::CompiledNests compiled_nests_;
  std::optional<Rig> rig_;

  std::deque<Worker> compilers_;
  Worker runner_;
};

}  // namespace minitvm::tuning
