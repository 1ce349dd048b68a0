#include <minitvm/bench.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "base/stopwatch.h"
#include "compile/sample_inputs.h"

namespace minitvm {
namespace {

constexpr int kLeastRuns = 5;
/// Of the time that is measured. The first runs touch new pages, wake threads and fill caches.
constexpr double kWarmUpShare = 0.1;
/// Enough for a steady median; a profile is much larger than a single time.
constexpr size_t kMostProfiles = 200;

double quantile(const std::vector<double>& sorted, double share) {
  return sorted[std::lround(share * static_cast<double>(sorted.size() - 1))];
}

std::vector<double> sorted_times(const Executable& executable, const NamedTensors& inputs,
                                 double seconds) {
  std::vector<double> times;
  for (const Stopwatch total; times.size() < kLeastRuns || total.seconds() < seconds;) {
    const Stopwatch run;
    executable.run(inputs);
    times.push_back(run.seconds());
  }
  std::ranges::sort(times);
  return times;
}

std::vector<KernelProfile> median_profile(const Executable& executable, const NamedTensors& inputs,
                                          size_t runs) {
  std::vector<KernelProfile> kernels;
  std::vector<std::vector<double>> times;  // by kernel
  for (size_t run = 0; run < runs; ++run) {
    kernels = executable.profile(inputs);
    ensure(run == 0 || kernels.size() == times.size(), "equal inputs ran different kernels");
    times.resize(kernels.size());
    for (size_t i = 0; i < kernels.size(); ++i) times[i].push_back(kernels[i].seconds);
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    std::ranges::sort(times[i]);
    kernels[i].seconds = quantile(times[i], 0.5);
  }
  std::ranges::sort(kernels, std::greater(), &KernelProfile::seconds);
  return kernels;
}

}  // namespace

BenchResult bench(const Executable& executable, const BenchOptions& options) {
  if (!std::isfinite(options.seconds) || options.seconds < 0) {
    fail("cannot measure for {} seconds", options.seconds);
  }
  const NamedTensors inputs =
      with_sample_inputs(options.inputs, executable.inputs(), options.shapes, options.dims);
  const Stopwatch warm_up;
  do {
    executable.run(inputs);
  } while (warm_up.seconds() < kWarmUpShare * options.seconds);

  const std::vector<double> times = sorted_times(executable, inputs, options.seconds);
  BenchResult result{.input_shapes = shapes_of(inputs),
                     .runs = std::ssize(times),
                     .fastest = times.front(),
                     .lower_quartile = quantile(times, 0.25),
                     .median = quantile(times, 0.5),
                     .upper_quartile = quantile(times, 0.75),
                     .slowest = times.back()};
  if (options.profile) {
    result.kernels = median_profile(executable, inputs, std::min(times.size(), kMostProfiles));
  }
  return result;
}

}  // namespace minitvm
