#pragma once

#include <optional>
#include <set>
#include <vector>

#include "jobs/tune/distributed.h"
#include "jobs/tune/kernel_records.h"

namespace minitvm::tuning {

/// A kernel's space as a problem for the search algorithms. Each measurement is recorded at once.
class KernelSearch : public SearchProblem {
 public:
  struct Start {
    bool from_default = true;
    std::vector<Point> seeds;
    std::optional<KernelRecords> records;
    /// The other MPI ranks, if there are any to measure candidates.
    const Coordinator* coordinator = nullptr;
    /// How many chunks of each batch a rank gets on average. More chunks balance the ranks' work
    /// better, and fewer let the search learn from results sooner.
    int64_t chunks_per_rank = 1;
  };

  KernelSearch(Measurer& measurer, SearchSpace space, Start start);

  std::vector<Choice> choices() const override { return space_.choices(); }
  std::vector<Measurement> measure(const std::vector<Point>& points) override;
  int64_t batch_size() const override;
  std::string identity(const Point& point) const override { return config(point).text(); }
  double estimate(const Point& point) const override;
  void limit_compile_time(double seconds) override { measurer_.limit_compile_time(seconds); }

  std::optional<Point> default_point() const override;
  std::vector<Point> seeds() const override { return start_.seeds; }
  std::vector<Point> stored() const override;
  std::vector<Trial> earlier_trials() const override { return earlier_; }

 private:
  const ScheduleConfig& config(const Point& point) const;

  Measurer& measurer_;
  SearchSpace space_;
  Start start_;
  std::vector<Trial> earlier_;
  std::set<Point> measured_;
  mutable std::map<Point, ScheduleConfig> configs_;
};

/// Makes `limits` log each candidate that fails, with the cause.
void log_failures(SearchLimits& limits);

}  // namespace minitvm::tuning
