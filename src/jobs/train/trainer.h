#pragma once

#include <minitvm/train.h>

#include <list>

#include "jobs/train/runner.h"
#include "support/base/handle.h"

namespace minitvm {

struct Trainer::State {
  explicit State(training::Recipe how);

  /// The counters of a run. They are kept on the host, apart from the tensors.
  struct Counts {
    int64_t batches = 0;
    /// This includes skipped updates, so that the learning-rate schedule keeps its pace.
    int64_t updates = 0;
    /// How many batches have been accumulated in `sums` since the last update.
    int64_t accumulated = 0;
    int64_t skipped = 0;
    int64_t skipped_in_a_row = 0;
  };

  /// A cached reading of the loss scale, taken when the counts were `at`.
  struct KnownScale {
    double value;
    Counts at;
    /// The scale stays the same for this many updates, unless one is skipped.
    int64_t updates_to_growth;
  };

  training::Recipe recipe;
  training::StateTensors tensors;
  /// The accumulated gradients. This is empty until they are needed.
  training::StateTensors sums;
  Counts counts;
  /// The base learning rate, before the schedule scales it.
  double lr;
  std::optional<double> last_loss;
  std::optional<KnownScale> known_scale;
  std::list<training::Runner> runners;

  /// How many of the batch's samples the model takes at a time.
  int64_t training_rows(const NamedTensors& batch) const;
  /// Each of these compiles a step on first use, and throws Error if the batch does not fit the
  /// model.
  training::Runner& training_step_for(const NamedTensors& batch);
  training::Runner& evaluation_step_for(const NamedTensors& batch);
  training::Runner& runner_for(training::StepKind kind, const NamedTensors& batch, int64_t rows);

  /// Brings `tensors` up to date with a GPU. It must be called before the host reads or changes
  /// them.
  void synchronize() const;
  void allocate_sums();
  /// Throws Error, naming a weight that is not finite.
  void expect_finite_weights() const;
};

using TrainerState = StateOf<Trainer>;

}  // namespace minitvm
