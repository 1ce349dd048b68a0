#include <minitvm/bench.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "compile/library/executable.h"
#include "compile/library/sample_inputs.h"
#include "jobs/bench/profile.h"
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

std::vector<double> sorted_times(const Executable& executable, const NamedTensors& inputs,
                                 double seconds) {
  std::vector<double> times;
  for (const Stopwatch total; times.size() < kMinRuns || total.seconds() < seconds;) {
    report_progress("timing", total.seconds() / seconds);
    const Stopwatch run;
    executable.run(inputs);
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
  CompileOptions sizes = state_of(executable).deferred_options();
  sizes.shapes.insert(options.shapes.begin(), options.shapes.end());
  sizes.dims.insert(options.dims.begin(), options.dims.end());
  const NamedTensors inputs =
      with_sample_inputs(options.inputs, executable.inputs(), sizes.shapes, sizes.dims);
  const Stopwatch warm_up;
  do {
    report_progress("warming up", 0);
    executable.run(inputs);
  } while (warm_up.seconds() < kWarmUpFraction * options.seconds);

  const std::vector<double> times = sorted_times(executable, inputs, options.seconds);
  BenchResult result{.input_shapes = shapes_of(inputs),
                     .runs = std::ssize(times),
                     .fastest = times.front(),
                     .lower_quartile = quantile(times, 0.25),
                     .median = quantile(times, 0.5),
                     .upper_quartile = quantile(times, 0.75),
                     .slowest = times.back()};
  if (options.profile) {
    result.kernels =
        jobs::steady_profile(executable, inputs, {.quantile = 0.5, .runs = times.size()});
    std::ranges::sort(result.kernels, std::greater(), &KernelProfile::seconds);
  }
  return result;
}

}  // namespace minitvm
