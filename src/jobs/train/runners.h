#pragma once

// The steps that a trainer has compiled, and the choices that decide the order of their sums.
//
// Code for fixed sizes is the fastest, so the usual shape of batch gets a step of its own. All
// other shapes share one step, whose sizes are open. The two may round differently, and so may two
// sets of tuned schedules. A checkpoint therefore keeps the usual shape and the schedules.

#include <list>

#include "jobs/train/runner.h"

namespace minitvm::training {

/// The shapes of a batch's arrays, one after another.
class UsualShape {
 public:
  /// Until it is decided, the first batch that is asked about decides it.
  UsualShape() = default;
  explicit UsualShape(Ints extents) : extents_(std::move(extents)) {}
  /// This is for data whose samples differ in shape.
  static UsualShape none() { return UsualShape({-1}); }

  bool is_decided() const { return !extents_.empty(); }
  bool is_none() const { return extents_ == none().extents_; }
  const Ints& extents() const { return extents_; }
  bool matches(const Recipe& recipe, const NamedTensors& batch, int64_t rows);

 private:
  Ints extents_;
};

class Runners {
 public:
  /// Reads the tuning records, which are not looked at again.
  explicit Runners(const CompileOptions& options);

  /// Compiles the step on first use. Throws Error if the batch does not fit the model. The steps
  /// keep the addresses of the tensors in `state` and `sums`.
  Runner& get(const Recipe& recipe, StepKind kind, const StateTensors& state,
              const StateTensors& sums, const NamedTensors& batch, int64_t rows);
  /// Releases the workspaces of the other steps that take a batch.
  void keep_only(const Runner& runner);
  void synchronize() const;
  bool has_trained() const;

  /// The options with which steps are compiled to run here.
  const CompileOptions& options() const { return options_; }
  const autoschedule::Schedules& schedules() const { return schedules_; }
  /// Steps that were compiled with other schedules are dropped.
  void pin(autoschedule::Schedules schedules);

  UsualShape& usual(StepKind kind) { return kind == StepKind::Evaluate ? evaluated_ : trained_; }
  const UsualShape& usual_in_training() const { return trained_; }

 private:
  CompileOptions options_;
  autoschedule::Schedules schedules_;
  UsualShape trained_;
  UsualShape evaluated_;
  std::list<Runner> runners_;
  /// The open forms for which no step can be built.
  std::vector<BatchForm> refused_;
};

/// The text has a line for each kernel, with its key and its schedule as JSON.
std::string text_of(const autoschedule::Schedules& schedules);
autoschedule::Schedules parse_schedules(const std::string& text);

}  // namespace minitvm::training
