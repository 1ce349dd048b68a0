#include <minitvm/bench.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "jobs/bench/profile.h"
#include "jobs/bench/workload.h"
#include "support/base/error.h"
#include "support/base/progress.h"
#include "support/base/stopwatch.h"

namespace minitvm {
namespace {

using jobs::quantile;

constexpr int kMinRuns = 5;
/// The warm-up lasts for this fraction of the time that is measured. The first runs touch new
/// pages, wake threads and fill caches.
constexpr double kWarmUpFraction = 0.1;

std::vector<double> sorted_times(const jobs::Workload& workload, double seconds) {
  std::vector<double> times;
  for (const Stopwatch total; times.size() < kMinRuns || total.seconds() < seconds;) {
    report_progress("timing", total.seconds() / seconds);
    workload.prepare();
    const Stopwatch run;
    workload.run();
    times.push_back(run.seconds());
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

BenchResult bench(const Executable& executable, const BenchOptions& options) {
  if (!std::isfinite(options.seconds) || options.seconds < 0) {
    fail("cannot measure for {} seconds", options.seconds);
  }
  const jobs::Workload workload = jobs::workload_of(executable, options);
  const Stopwatch warm_up;
  do {
    report_progress("warming up", 0);
    workload.prepare();
    workload.run();
  } while (warm_up.seconds() < kWarmUpFraction * options.seconds);

  const std::vector<double> times = sorted_times(workload, options.seconds);
  BenchResult result{.input_shapes = workload.input_shapes,
                     .runs = std::ssize(times),
                     .fastest = times.front(),
                     .lower_quartile = quantile(times, 0.25),
                     .median = quantile(times, 0.5),
                     .upper_quartile = quantile(times, 0.75),
                     .slowest = times.back(),
                     .prompt_seconds = workload.prompt_seconds};
  if (options.profile) {
    const auto profile = [&] {
      workload.prepare();
      return workload.profile();
    };
    result.kernels = jobs::steady_profile(profile, {.quantile = 0.5, .runs = times.size()});
    std::ranges::sort(result.kernels, std::greater(), &KernelProfile::seconds);
  }
  return result;
}

}  // namespace minitvm
