#include "jobs/train/data_parallel.h"

#include "support/base/error.h"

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

double data_parallel_step(TrainerState& state, const mpi::Team& team, Pieces own, double share) {
  seed_dropout(state, team);
  // A loss that is not finite reaches every rank in the sums, so that all skip or stop alike.
  const Totals totals = state.accumulate(own, false);
  average_statistics(state, team, share);
  const double loss = summed(totals, team).metrics().loss;
  if (state.counts.accumulated >= state.recipe.options.accumulate) data_parallel_flush(state, team);
  state.count_batch(loss);
  return loss;
}

void data_parallel_flush(TrainerState& state, const mpi::Team& team) {
  if (state.counts.accumulated > 0)
    team.sum(map_each(state.sums, std::mem_fn(&io::NamedArray::tensor)));
  state.flush();
}

Totals summed(const Totals& own, const mpi::Team& team) {
  const std::vector<double> all = team.sum(std::vector{own.loss, own.accuracy, own.count});
  return {all[0], all[1], all[2]};
}

}  // namespace minitvm::training
