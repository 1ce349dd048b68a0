#pragma once

#include <minitvm/executable.h>

#include <limits>
#include <vector>

namespace minitvm::jobs {

/// The time that this share of the others is below: 0 for the least, and 0.5 for the median.
double quantile(const std::vector<double>& sorted, double share);

struct Profiling {
  /// Which of each kernel's times counts, as for `quantile`.
  double share = 0;
  /// Either limit ends it, but not before one run.
  size_t runs = std::numeric_limits<size_t>::max();
  double seconds = std::numeric_limits<double>::infinity();
};

/// As Executable::profile, from many runs.
std::vector<KernelProfile> steady_profile(const Executable& executable, const NamedTensors& inputs,
                                          const Profiling& how);

}  // namespace minitvm::jobs
