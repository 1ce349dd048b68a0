#pragma once

// Tuning under MPI. Rank 0 searches, keeps the records and confirms the winners. The other ranks
// only compile and time the candidates that it sends them.

#include <minitvm/tune.h>

#include "graph/ir/ir.h"
#include "jobs/tune/measurer.h"
#include "support/mpi/team.h"

namespace minitvm::tuning {

/// Rank 0's connection to the other ranks.
class Coordinator {
 public:
  /// `module` is the optimized model, from which each rank makes the same kernels.
  Coordinator(const mpi::Team& team, const ir::Module& module);

  int64_t size() const { return team_.size(); }
  /// Tells the other ranks to get ready to measure candidates for this task.
  void assign(const Task& task) const;
  /// Sends the candidates in chunks to whichever rank is free, including this one. The times are
  /// scaled by the ratio of this rank's time for the default schedule to the measuring rank's.
  std::vector<Measurement> measure(Measurer& own, const std::vector<ScheduleConfig>& configs) const;
  void finish(const TuneResult& result) const;

 private:
  void send_to_all(const Message& message) const;

  const mpi::Team& team_;
};

/// The main loop of every rank but 0. The result has rank 0's totals, and each kernel's name and
/// final schedule.
TuneResult serve_coordinator(const mpi::Team& team, const TuneOptions& options);

}  // namespace minitvm::tuning
