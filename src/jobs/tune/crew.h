#pragma once

// Rank 0 searches, keeps the records and confirms. The other ranks compile and time for it.

#include <minitvm/tune.h>

#include "graph/ir/ir.h"
#include "jobs/tune/measurer.h"
#include "support/mpi/team.h"

namespace minitvm::tuning {

/// Rank 0's side.
class Crew {
 public:
  /// `module` is the optimized model, from which each rank makes the same kernels.
  Crew(const cluster::Team& team, const ir::Module& module);

  int64_t size() const { return team_.size(); }
  /// Has the others get ready for the candidates of this task.
  void assign(const Task& task) const;
  /// Hands out a few at a time, to whichever rank is free. Times are scaled to this rank's default.
  std::vector<Measurement> measure(Measurer& own, const std::vector<ScheduleConfig>& configs) const;
  void dismiss(const TuneResult& result) const;

 private:
  void tell_all(const Message& message) const;

  const cluster::Team& team_;
};

/// Any other rank's side. The result has rank 0's totals, and each kernel's name and final
/// schedule.
TuneResult serve(const cluster::Team& team, const TuneOptions& options);

}  // namespace minitvm::tuning
