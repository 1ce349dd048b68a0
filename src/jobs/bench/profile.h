#pragma once

#include <minitvm/executable.h>

#include <functional>
#include <limits>
#include <vector>

namespace minitvm::jobs {

/// Returns the value that this fraction of the others is below: 0 gives the least, and 0.5 the
/// median.
double quantile(const std::vector<double>& sorted, double fraction);

struct Profiling {
  /// The quantile of each kernel's times that is reported.
  double quantile = 0;
  /// Profiling stops at whichever of these limits comes first, but it always makes one run.
  size_t runs = std::numeric_limits<size_t>::max();
  double seconds = std::numeric_limits<double>::infinity();
};

/// Profiles many runs, and reports one time for each kernel as Executable::profile does.
std::vector<KernelProfile> steady_profile(
    const std::function<std::vector<KernelProfile>()>& profile, const Profiling& how);

inline std::vector<KernelProfile> steady_profile(const Executable& executable,
                                                 const NamedTensors& inputs, const Profiling& how) {
  return steady_profile([&] { return executable.profile(inputs); }, how);
}

}  // namespace minitvm::jobs
