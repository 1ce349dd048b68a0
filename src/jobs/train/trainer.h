#pragma once

#include <minitvm/train.h>

#include <list>

#include "jobs/train/runner.h"
#include "support/base/handle.h"

namespace minitvm {

struct Trainer::State {
  explicit State(training::Recipe how);

  /// What the host keeps of a run, beside the tensors.
  struct Counts {
    int64_t batches = 0;
    /// Those that were skipped count, so that the schedule keeps its pace.
    int64_t updates = 0;
    /// Batches in the sums.
    int64_t waiting = 0;
    int64_t skipped = 0;
    int64_t skipped_in_a_row = 0;
  };

  /// The loss scale, as it was read when the counts were `at`.
  struct KnownScale {
    double value;
    Counts at;
    /// It grows after so many updates, unless one is skipped.
    int64_t updates_to_growth;
  };

  training::Recipe recipe;
  training::StateTensors tensors;
  /// Empty until they are needed.
  training::StateTensors sums;
  Counts counts;
  /// Before the schedule scales it.
  double lr;
  std::optional<double> last_loss;
  std::optional<KnownScale> known_scale;
  std::list<training::Runner> runners;

  /// How many of the batch's samples the model takes at a time.
  int64_t rows_to_learn(const NamedTensors& batch) const;
  /// Each compiles if it must, and throws Error if the batch does not fit the model.
  training::Runner& learner_for(const NamedTensors& batch);
  training::Runner& evaluator_for(const NamedTensors& batch);
  training::Runner& runner_for(training::Job job, const NamedTensors& batch, int64_t rows);

  /// Brings `tensors` up to date, before they are read or changed here.
  void settle() const;
  void need_sums();
  /// Throws Error, naming a weight that is not finite.
  void expect_finite_weights() const;
};

using TrainerState = StateOf<Trainer>;

}  // namespace minitvm
