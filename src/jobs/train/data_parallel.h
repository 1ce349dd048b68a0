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

/// Does what Trainer::step does, for a batch of `samples` in all. `own` is this rank's shard of it,
/// or null if that is empty.
double data_parallel_step(Trainer& trainer, const mpi::Team& team, const NamedTensors* own,
                          int64_t samples);
void data_parallel_flush(Trainer& trainer, const mpi::Team& team);

/// The step that `data_parallel_step` runs on a shard of this shape. It is compiled on first use.
Runner& accumulation_step_for(TrainerState& state, const NamedTensors& own);

}  // namespace minitvm::training
