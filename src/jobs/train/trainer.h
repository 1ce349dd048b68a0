#pragma once

#include <minitvm/train.h>

#include <span>

#include "jobs/train/runners.h"
#include "support/base/handle.h"

namespace minitvm {

namespace training {

/// The pieces of one batch. See pieces.h.
using Pieces = std::span<const NamedTensors>;

/// Sums over samples, or over the labels that count.
struct Totals {
  double loss = 0;
  /// This is NaN if the loss has no accuracy.
  double accuracy = 0;
  double count = 0;

  void add(const Runner::Results& means, double weight);
  Metrics metrics() const;
};

}  // namespace training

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
    /// Whether the update that is being accumulated weights its batches by their samples, and not
    /// by their labels. One that a checkpoint of version 1 had begun must end as it began.
    bool weighs_samples = false;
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
  /// See `is_padded` in pieces.h.
  std::optional<bool> ignores_padding;
  /// They must be synchronized before the host reads or changes `tensors`.
  training::Runners runners;

  /// How many of a piece's samples the model takes at a time.
  int64_t rows_of(const NamedTensors& piece) const;
  /// The kind of step that learns from such a batch, on a single machine.
  training::StepKind kind_for(training::Pieces batch) const;
  /// Compiles a step on first use, and throws Error if the piece does not fit the model.
  training::Runner& runner_for(training::StepKind kind, const NamedTensors& piece);

  /// These do the work of the Trainer's methods. `first_sample` is for messages.
  double learn(training::Pieces batch);
  training::Totals measure(training::Pieces batch, int64_t first_sample = 0);
  /// Adds a batch's gradients to the sums. A loss that is not finite throws Error if `may_fail`.
  training::Totals accumulate(training::Pieces batch, bool may_fail);
  void flush();
  void count_batch(double loss);
  /// The learning rate of the next update.
  double rate() const;

  void allocate_sums();
  /// Throws Error, naming a weight that is not finite.
  void expect_finite_weights() const;
};

using TrainerState = StateOf<Trainer>;

}  // namespace minitvm
