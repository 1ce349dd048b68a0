#include "jobs/tune/measurer.h"

#include <cmath>

#include "compile/pipeline/compilation.h"
#include "jobs/tune/trial_program.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm::tuning {
namespace {

using Status = Measurement::Status;

constexpr int kMostCompilers = 8;
constexpr size_t kMostKept = 32;
/// A worker's wall-clock limit is this many times its limit on processor time, in case the machine
/// is busy.
constexpr double kAllowanceForLoad = 10;

Measurement failure(Status status, std::string cause) {
  return {.status = status, .cause = std::move(cause)};
}

/// GPU kernels run in this process, because a GPU's driver does not survive a fork. They cannot
/// harm the process that launches them.
Worker::Location location_of_runs(const Task& task) {
  return machine_of(task.options().target).device ? Worker::Location::ThisProcess
                                                  : Worker::Location::Child;
}

}  // namespace

Measurer::Measurer(Task task, Lowering lowering)
    : task_(std::move(task)),
      lowering_(std::move(lowering)),
      samples_(make_samples(task_)),
      runner_(std::bind_front(&Measurer::serve_run, this), location_of_runs(task_)) {
  for (int i = 0; i < std::min(threads_used(0), kMostCompilers); ++i) {
    compilers_.emplace_back(std::bind_front(&Measurer::serve_compile, this));
  }
  const ScheduleConfig default_config = task_.default_schedule();
  const Compiled compiled = compile({default_config}).front();
  if (!compiled.library) {
    throw DoesNotRun("cannot compile the default schedule: " + compiled.measurement.cause);
  }
  default_library_ = compiled.library;
  fastest_[default_config.to_json()] = compiled;
  time_default(1);  // a warm-up, since an idle processor starts slowly
  default_seconds_ = time_default(task_.options().repeats);
  fastest_[default_config.to_json()].measurement.seconds = default_seconds_;
}

int64_t Measurer::batch_size() const {
  return 2 * std::ssize(compilers_);  // so that one slow compile idles few cores
}

std::vector<Measurement> Measurer::measure(const std::vector<ScheduleConfig>& configs) {
  std::vector<Compiled> candidates = compile(configs);
  if (std::ranges::none_of(candidates,
                           [](const Compiled& one) { return one.library != nullptr; })) {
    return map_each(candidates, std::mem_fn(&Compiled::measurement));
  }
  const int64_t repeats = (task_.options().repeats + 1) / 2;
  double before = time_default(repeats);
  for (size_t i = 0; i < configs.size(); ++i) {
    Measurement& measurement = candidates[i].measurement;
    if (candidates[i].library) measurement = run(candidates[i]);
    if (!measurement.is_valid()) continue;
    // The faster of the two timings counts, since a disturbed one would make the candidate look
    // better than it is.
    const double after = time_default(repeats);
    measurement.seconds *= default_seconds_ / std::min(std::exchange(before, after), after);
    add_incumbent(measurement.seconds);
    fastest_[configs[i].to_json()] = candidates[i];
  }
  while (fastest_.size() > kMostKept) {
    fastest_.erase(std::ranges::max_element(
        fastest_, {}, [](const auto& each) { return each.second.measurement.seconds; }));
  }
  return map_each(candidates, std::mem_fn(&Compiled::measurement));
}

auto Measurer::compile(const std::vector<ScheduleConfig>& configs) -> std::vector<Compiled> {
  std::vector<Compiled> made(configs.size());
  std::vector<Worker*> idle;
  idle.reserve(compilers_.size());
  for (Worker& worker : compilers_) idle.push_back(&worker);
  std::vector<Worker*> busy;
  std::map<Worker*, std::pair<size_t, Stopwatch>> jobs;
  const auto finish_one = [&] {
    Worker* worker = busy[Worker::first_ready(busy)];
    const auto [kind, message] = worker->receive();
    const auto& [index, clock] = jobs.at(worker);
    auto& [library, measurement] = made[index];
    if (kind == Reply::Kind::Answered && message.front().empty()) {
      library = std::make_shared<const std::string>(message.back());
    } else {
      measurement = failure(kind == Reply::Kind::Answered ? Status::Refused : Status::CompileFailed,
                            message.front());
    }
    measurement.compile_seconds = clock.seconds();
    std::erase(busy, worker);
    idle.push_back(worker);
  };

  for (size_t i = 0; i < configs.size(); ++i) {
    const std::string json = configs[i].to_json();
    if (fastest_.contains(json)) {
      made[i] = fastest_.at(json);
      continue;
    }
    if (idle.empty()) finish_one();
    busy.push_back(idle.back());
    idle.pop_back();
    jobs[busy.back()] = {i, {}};
    busy.back()->send({json, encode(compile_limit_)}, kAllowanceForLoad * compile_limit_);
  }
  while (!busy.empty()) finish_one();
  return made;
}

/// The answer is either the reason why the schedule is illegal, or an empty field followed by the
/// library.
Message Measurer::serve_compile(const Message& request) {
  limit_processor_time(decode(request[1]));
  const Machine& machine = machine_of(task_.options().target);
  const auto applied = lowering_(task_.stages(), ScheduleConfig::from_json(request[0]), machine);
  if (const auto* refusal = std::get_if<schedule::Refusal>(&applied)) return {refusal->reason};
  const host::Program trial = trial_program(task_.stages(), std::get<0>(applied));
  return {"",
          codegen::link_for_loading(codegen::backend().compile(trial, machine, compiled_nests_))};
}

Measurement Measurer::run(const Compiled& candidate) {
  // While there is no time to beat, the limit allows even for a schedule of plain loops.
  constexpr double kSlowest = 1000;
  const MeasureOptions& options = task_.options();
  const double limit =
      std::min(options.patience * incumbent_, std::max(kSlowest * default_seconds_, 1.0));
  const auto runs = static_cast<double>(options.repeats + (2 * std::ssize(samples_)));
  runner_.send({*candidate.library, encode(incumbent_), encode(limit)},
               kAllowanceForLoad * (1 + (limit * runs)));
  const auto [kind, message] = runner_.receive();
  Measurement measurement;
  if (kind == Reply::Kind::OutOfTime) {
    measurement = failure(Status::TimedOut, fmt::format("a run took over {:.3g} ms", limit * 1e3));
  } else if (kind != Reply::Kind::Answered) {
    measurement = failure(Status::Crashed, message[0]);
  } else if (!message[0].empty()) {
    measurement = failure(Status::WrongResult, message[0]);
  } else {
    measurement.seconds = decode(message[1]);
  }
  if (!measurement.is_valid()) runner_.stop();  // the candidate may have corrupted the worker
  measurement.compile_seconds = candidate.measurement.compile_seconds;
  return measurement;
}

double Measurer::time_default(int64_t repeats) {
  Reply reply;
  // A candidate that seemed right may still have corrupted the worker, so a failure is tried once
  // more in a fresh one.
  for (int attempt = 0; attempt < 2; ++attempt) {
    runner_.send({std::to_string(repeats)}, INFINITY);
    reply = runner_.receive();
    if (reply.kind == Reply::Kind::Answered) return decode(reply.message[0]);
    runner_.stop();
  }
  throw DoesNotRun("cannot run the default schedule: " + reply.message[0]);
}

Message Measurer::serve_run(const Message& request) {
  if (!harness_) harness_.emplace(task_, samples_, *default_library_);
  if (request.size() == 1) return {encode(harness_->time_reference(std::stoll(request[0])))};
  const auto [fault, seconds] =
      harness_->check_and_time(request[0], decode(request[1]), decode(request[2]));
  return {fault, encode(seconds)};
}

}  // namespace minitvm::tuning

namespace minitvm::autoschedule {

struct PerformanceMeasurer::State : tuning::Measurer {
  using Measurer::Measurer;
};

PerformanceMeasurer::PerformanceMeasurer(const Kernel& kernel, const MeasureOptions& options)
    : state_(std::make_shared<State>(tuning::Task(kernel, options))) {}

Measurement PerformanceMeasurer::measure(const ScheduleConfig& config) {
  return state_->measure({config}).front();
}

std::vector<Measurement> PerformanceMeasurer::measure(const std::vector<ScheduleConfig>& configs) {
  return state_->measure(configs);
}

double PerformanceMeasurer::estimate(const ScheduleConfig& config) const {
  return state_->task().estimate(config);
}

double PerformanceMeasurer::default_seconds() { return state_->default_seconds(); }

}  // namespace minitvm::autoschedule
