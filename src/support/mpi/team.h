#pragma once

#include <minitvm/tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::cluster {

struct Mpi;

/// The processes that do one job together. Alone, a team of one, it never loads MPI. Waiting for a
/// message sleeps, so that it leaves the cores to whoever is timing something.
class Team {
 public:
  /// If `joins`, and a launcher has started several ranks, all of them. Ranks that were given the
  /// same cores of one machine share those out.
  explicit Team(bool joins);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  /// If an exception is ending this rank's part, its exit will end the job.
  ~Team();

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }

  struct Letter {
    int from = 0;
    std::string bytes;
  };
  void send(int to, std::string_view bytes) const;
  /// From that rank, or from any.
  Letter receive(std::optional<int> from = {}) const;

  // Every rank must call these, in the same order.

  /// Rank 0's bytes.
  std::string broadcast(std::string bytes) const;
  /// Throws Error, naming a rank whose value is not rank 0's.
  void expect_same(std::string_view what, const std::string& value) const;
  /// Replaces each float32 or float64 element by its sum over the ranks. Small tensors travel
  /// together, in buckets.
  void sum(std::vector<Tensor> tensors) const;
  std::vector<double> sum(const std::vector<double>& numbers) const;

 private:
  std::vector<std::string> gather_at_root(const std::string& bytes) const;
  void share_cores() const;
  void reduce(void* data, int64_t bytes, DataType dtype) const;

  const Mpi* mpi_ = nullptr;
  int exceptions_at_start_;
};

/// Whether this process is alone, or is rank 0 of those that a launcher started. It joins them.
bool speaks_for_team();

}  // namespace minitvm::cluster
