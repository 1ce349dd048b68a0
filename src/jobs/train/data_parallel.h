#pragma once

// Data-parallel training under MPI. Each rank has the whole model and computes the gradients of its
// shard of a batch. The gradients are summed over all ranks, and each rank then makes the same
// update.

#include "jobs/train/trainer.h"
#include "support/mpi/team.h"

namespace minitvm::training {

/// The samples of a batch that this rank works on. There may be none.
struct Shard {
  int64_t first = 0;
  int64_t count = 0;
};

Shard shard_of(const Recipe& recipe, const mpi::Team& team, int64_t samples);

/// Does what Trainer::step does. `own` is this rank's shard of the batch, which may be empty, and
/// `share` is the fraction of the samples that it holds.
double data_parallel_step(TrainerState& state, const mpi::Team& team, Pieces own, double share);
void data_parallel_flush(TrainerState& state, const mpi::Team& team);

/// Gives every rank the totals of all.
Totals summed(const Totals& own, const mpi::Team& team);

}  // namespace minitvm::training
