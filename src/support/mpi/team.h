#pragma once

#include <minitvm/tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::mpi {

struct Mpi;

/// The MPI ranks that do one job together, like an MPI communicator. A team of one never loads MPI.
/// A rank sleeps while it waits for a message, so that it leaves the cores to whichever rank is
/// timing something.
class Team {
 public:
  /// If `joins` is set and a launcher has started several ranks, the team is all of them, and
  /// otherwise it is this process alone. Ranks that were given the same cores of one machine divide
  /// those among themselves.
  explicit Team(bool joins);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  /// If an exception is ending this rank's part, its exit will end the job.
  ~Team();

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }

  struct Message {
    int from = 0;
    std::string bytes;
  };
  void send(int to, std::string_view bytes) const;
  /// Waits for a message from that rank, or by default from any rank.
  Message receive(std::optional<int> from = {}) const;

  // Every rank must call these, in the same order.

  /// Returns rank 0's bytes on every rank.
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

/// Whether this process should print results: it is alone, or is rank 0 of those that a launcher
/// started. Asking initialises MPI in the latter case.
bool is_root_process();

}  // namespace minitvm::mpi
