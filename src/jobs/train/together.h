#pragma once

// Data-parallel training. Each rank has the whole model, adds up the gradients of its share of a
// batch, and makes the same update from the sums of all.

#include "jobs/train/trainer.h"
#include "support/mpi/team.h"

namespace minitvm::training {

/// This rank's samples of a batch. There may be none.
struct Share {
  int64_t first = 0;
  int64_t count = 0;
};

Share share_of(const Recipe& recipe, const cluster::Team& team, int64_t samples);

/// Like Trainer::step, for a batch of `samples` of which `own` is this rank's share, or null.
double step_together(Trainer& trainer, const cluster::Team& team, const NamedTensors* own,
                     int64_t samples);
void flush_together(Trainer& trainer, const cluster::Team& team);

/// Compiles what `step_together` runs on a share like this.
Runner& accumulator_for(TrainerState& state, const NamedTensors& own);

}  // namespace minitvm::training
