#pragma once

#include "jobs/train/data_parallel.h"
#include "support/io/data_set.h"

namespace minitvm::training {

/// A data set that is cut into batches. Each MPI rank reads only its own shard of a batch.
class Batches {
 public:
  Batches(io::DataSet data, int64_t size, bool drop_last, TrainerState& state,
          const mpi::Team& team);

  /// Compiles the steps for the first batch and the last, and checks all the labels. The first
  /// batch's shape becomes the usual one.
  void prepare(const std::function<StepKind(Pieces)>& kind_for);

  const io::DataSet& data() const { return data_; }
  bool is_padded() const { return is_padded_; }
  int64_t count() const { return count_; }
  int64_t samples(int64_t batch) const { return std::min(size_, data_.size() - (batch * size_)); }
  /// The fraction of a batch's samples that this rank has.
  double share(int64_t batch) const;
  /// The weight of a batch's loss in the mean of an epoch, which has the samples in this order.
  int64_t weight(const Ints& order, int64_t batch) const;

  /// Reads this rank's shard of a batch, which may be empty. It is valid until the next call.
  Pieces read(const Ints& order, int64_t batch);

 private:
  void check_labels(const Runner& runner);

  TrainerState& state_;
  io::DataSet data_;
  int64_t size_;
  int64_t count_ = 0;
  bool is_padded_ = false;
  /// `shards_` is keyed by the number of samples in a batch, and `buffers_` by the number in a
  /// shard.
  std::map<int64_t, Shard> shards_;
  std::map<int64_t, NamedTensors> buffers_;
  std::vector<NamedTensors> pieces_;
  /// The weight of each sample's loss.
  Ints weights_;
};

}  // namespace minitvm::training
