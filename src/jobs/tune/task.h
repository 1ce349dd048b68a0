#pragma once

#include <minitvm/autoschedule.h>

#include <vector>

#include "backend/schedule/cost/cost_model.h"
#include "jobs/tune/kernel_state.h"

namespace minitvm::tuning {

using namespace autoschedule;

/// A kernel, and the conditions under which its schedules are judged.
class Task {
 public:
  /// Throws Error if the options make no sense, or the inputs do not fit the kernel.
  Task(Kernel kernel, MeasureOptions options);

  const Kernel& kernel() const { return kernel_; }
  const kernel::Kernel& stages() const { return state_of(kernel_).kernel; }
  /// The thread count in these options is never 0.
  const MeasureOptions& options() const { return options_; }
  /// Returns the value of each symbol in `all_sizes`, for each set of inputs.
  const std::vector<Substitution>& sizes() const { return sizes_; }

  ScheduleConfig default_schedule() const;
  SearchSpace derive_space() const;
  schedule::CostContext cost_context() const;
  /// The cost model's time in seconds, or infinity if the schedule is illegal.
  double estimate(const ScheduleConfig& config) const;

 private:
  Kernel kernel_;
  MeasureOptions options_;
  std::vector<Substitution> sizes_;
};

/// The symbols of the kernel's stages and of its parameters' shapes.
Symbols all_sizes(const kernel::Kernel& kernel);

/// The shape at these sizes, with negative extents taken as 0.
Shape shape_at(const Dims& shape, const Substitution& sizes);

inline bool is_passed(const kernel::Buffer& param) {
  return param->role == kernel::Role::Input || param->role == kernel::Role::Updated;
}
inline bool is_written(const kernel::Buffer& param) {
  return param->role == kernel::Role::Output || param->role == kernel::Role::Updated;
}

}  // namespace minitvm::tuning
