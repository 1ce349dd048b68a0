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

  /// Records a batch in one transaction, since each transaction waits for the disk.
  void add(const std::vector<Point>& points, const std::vector<Measurement>& measurements,
           double default_seconds);

  /// The recorded trials that are points of the space. Their times are scaled as if the default
  /// schedule had taken `default_seconds`.
  std::vector<Trial> trials(double default_seconds) const;
  /// The fastest recorded trial, if it beats the default schedule. Its time is a fraction of the
  /// default's.
  std::optional<Trial> best() const;
  /// The points closest to the best schedules of similar kernels, starting with the most similar
  /// kernel.
  std::vector<Point> similar() const;

 private:
  Records records_;
  Platform platform_;
  SearchSpace space_;
  /// A record with only the fields that all of this task's records have in common.
  TrialRecord blank_;
};

}  // namespace minitvm::tuning
