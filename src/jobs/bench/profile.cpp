#include "jobs/bench/profile.h"

#include <algorithm>
#include <cmath>

#include "support/base/error.h"
#include "support/base/progress.h"
#include "support/base/stopwatch.h"

namespace minitvm::jobs {

double quantile(const std::vector<double>& sorted, double fraction) {
  return sorted[std::lround(fraction * static_cast<double>(sorted.size() - 1))];
}

std::vector<KernelProfile> steady_profile(
    const std::function<std::vector<KernelProfile>()>& profile, const Profiling& how) {
  // This many runs give a steady median, and each profile takes much more memory than a single
  // time.
  constexpr size_t kMaxRuns = 200;
  const size_t runs = std::min(how.runs, kMaxRuns);
  std::vector<KernelProfile> kernels;
  std::vector<std::vector<double>> times;  // by kernel
  const Stopwatch clock;
  for (size_t run = 0; run == 0 || (run < runs && clock.seconds() < how.seconds); ++run) {
    report_progress("timing each kernel",
                    std::max(double(run) / double(runs), clock.seconds() / how.seconds));
    kernels = profile();
    ensure(run == 0 || kernels.size() == times.size(), "equal inputs ran different kernels");
    times.resize(kernels.size());
    for (size_t i = 0; i < kernels.size(); ++i) times[i].push_back(kernels[i].seconds);
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    std::ranges::sort(times[i]);
    kernels[i].seconds = quantile(times[i], how.quantile);
  }
  return kernels;
}

}  // namespace minitvm::jobs
