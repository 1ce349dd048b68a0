#pragma once

#include <optional>
#include <vector>

#include "compile/records/records.h"
#include "jobs/tune/task.h"

namespace minitvm::tuning {

/// What the database holds for one task, as points of a space.
class KernelRecords {
 public:
  KernelRecords(Records records, const Task& task, SearchSpace space);

  /// A batch is one transaction, since each waits for the disk.
  void add(const std::vector<Point>& points, const std::vector<Measurement>& measurements,
           double default_seconds);

  /// The trials that are points of the space, with times scaled to this default.
  std::vector<Trial> trials(double default_seconds) const;
  /// The best of those, with its time as a share of the default's, unless none is faster.
  std::optional<Trial> best() const;
  /// The points that resemble the best of similar kernels, the nearest first.
  std::vector<Point> similar() const;

 private:
  Records records_;
  Setting setting_;
  SearchSpace space_;
  /// What all of this task's records have in common.
  TrialRecord blank_;
};

}  // namespace minitvm::tuning
