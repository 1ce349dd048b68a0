#include "jobs/train/data_parallel.h"

#include <cmath>

#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::training {
namespace {

/// The dropout key is derived from the batch count, so each rank gets its own range of counts for
/// each batch.
void seed_dropout(TrainerState& state, const mpi::Team& team) {
  Tensor& count = named(state.tensors, kBatchCount);
  count.values<int64_t>()[0] = ((state.counts.batches * team.size()) + team.rank()) << 20;
}

/// Each rank has updated the running statistics from its own samples. This gives all of them the
/// mean, weighted by the shards' sizes.
void average_statistics(TrainerState& state, const mpi::Team& team, double fraction) {
  const size_t first = state.recipe.trained.size();
  auto statistics = map_each(part(state.tensors, first, first + state.recipe.statistics.size()),
                             std::mem_fn(&io::NamedArray::tensor));
  for (Tensor& statistic : statistics) {
    for (int64_t i = 0; i < statistic.size(); ++i) {
      const double value = element(statistic, i).to_double() * fraction;
      set_element(statistic, i, Scalar::from_double(statistic.dtype(), value));
    }
  }
  team.sum(statistics);
}

}  // namespace

Shard shard_of(const Recipe& recipe, const mpi::Team& team, int64_t samples) {
  if (team.size() == 1) return {0, samples};
  const int64_t unit = recipe.fixed_batch.value_or(1);
  if (samples % unit != 0) {
    fail("the model fixes its batch at {}, which does not divide a batch of {}", unit, samples);
  }
  const auto start = [&](int64_t rank) { return samples / unit * rank / team.size() * unit; };
  return {start(team.rank()), start(team.rank() + 1) - start(team.rank())};
}

Runner& accumulation_step_for(TrainerState& state, const NamedTensors& own) {
  return state.runner_for(StepKind::Accumulate, own, state.training_rows(own));
}

double data_parallel_step(Trainer& trainer, const mpi::Team& team, const NamedTensors* own,
                          int64_t samples) {
  TrainerState& state = state_of(trainer);
  state.allocate_sums();
  seed_dropout(state, team);
  const int64_t count = own != nullptr ? io::sample_count(*own, state.recipe.arrays) : 0;
  double total = 0;
  // A loss that is not finite reaches every rank in the sums, so that all skip or stop alike.
  for (int64_t first = 0; first < count;) {
    Runner& runner = accumulation_step_for(state, *own);
    total += runner.run(*own, first, 0).loss * static_cast<double>(runner.rows());
    first += runner.rows();
  }
  average_statistics(state, team, static_cast<double>(count) / static_cast<double>(samples));
  const double loss = team.sum(std::vector{total})[0] / static_cast<double>(samples);
  if (++state.counts.accumulated >= state.recipe.options.accumulate)
    data_parallel_flush(trainer, team);
  ++state.counts.batches;
  if (std::isfinite(loss)) state.last_loss = loss;
  return loss;
}

void data_parallel_flush(Trainer& trainer, const mpi::Team& team) {
  TrainerState& state = state_of(trainer);
  if (state.counts.accumulated > 0)
    team.sum(map_each(state.sums, std::mem_fn(&io::NamedArray::tensor)));
  trainer.flush();
}

}  // namespace minitvm::training
