#include "jobs/tune/interleaved_timing.h"

#include <chrono>
#include <cmath>
#include <functional>
#include <thread>

#include "support/base/containers.h"
#include "support/base/stopwatch.h"

namespace minitvm::tuning {
namespace {

constexpr size_t kLeastRounds = 5;
constexpr size_t kMostRounds = 41;
/// A build first runs untimed for this long, so that the timed runs find the caches as that build
/// leaves them. The timed runs of a turn last as long again.
constexpr double kTurnSeconds = 0.004;
/// A run that is longer than this needs no warm-up, since it replaces the caches' contents many
/// times over.
constexpr double kWarmingSeconds = 0.02;

void take_turns(const std::vector<Executable>& builds, const NamedTensors& inputs, double seconds,
                const std::function<void(size_t)>& time_turn) {
  const Stopwatch clock;
  double last_turn = 0;
  for (size_t round = 0; round < kMostRounds; ++round) {
    if (round >= kLeastRounds && clock.seconds() * (round + 1) > seconds * round) break;
    for (size_t turn = 0; turn < builds.size(); ++turn) {
      const size_t build = (turn + round) % builds.size();
      // The last build's threads spin for a moment before they sleep.
      std::this_thread::sleep_for(std::chrono::microseconds(300));
      for (const Stopwatch warming;
           last_turn < kWarmingSeconds && warming.seconds() < kTurnSeconds;) {
        builds[build].run(inputs);
      }
      const Stopwatch timer;
      time_turn(build);
      last_turn = timer.seconds();
    }
  }
}

}  // namespace

std::vector<Timings> time_interleaved(const std::vector<Executable>& builds,
                                      const NamedTensors& inputs, double seconds) {
  std::vector<Timings> timings(builds.size());
  take_turns(builds, inputs, seconds, [&](size_t build) {
    Timings runs;
    for (const Stopwatch turn; runs.empty() || turn.seconds() < kTurnSeconds;) {
      const Stopwatch timer;
      builds[build].run(inputs);
      runs.push_back(timer.seconds());
    }
    timings[build].push_back(median(runs));
  });
  return timings;
}

std::vector<KernelTimings> profile_interleaved(const std::vector<Executable>& builds,
                                               const NamedTensors& inputs, double seconds) {
  std::vector<KernelTimings> timings(builds.size());
  take_turns(builds, inputs, seconds, [&](size_t build) {
    std::map<std::string, double> totals;
    for (const KernelProfile& site : builds[build].profile(inputs))
      totals[site.name] += site.seconds;
    for (const auto& [name, total] : totals) timings[build][name].push_back(total);
  });
  return timings;
}

double least_timing_seconds(size_t builds, double run_seconds) {
  const double warming = run_seconds < kWarmingSeconds ? run_seconds + (2 * kTurnSeconds) : 0;
  return static_cast<double>(builds * kLeastRounds) * (run_seconds + warming);
}

double median(Timings timings) {
  std::ranges::sort(timings);
  return (timings[(timings.size() - 1) / 2] + timings[timings.size() / 2]) / 2;
}

double ratio(const Timings& a, const Timings& b) {
  return median(
      map_each(sequence(0, a.size()), [&](int64_t i) { return b[i] > 0 ? a[i] / b[i] : 1; }));
}

bool is_faster(const Timings& a, const Timings& b) {
  constexpr double kLeastGain = 0.005;
  const auto wins =
      std::ranges::count_if(sequence(0, a.size()), [&](int64_t i) { return a[i] < b[i]; });
  // This is a sign test. Of n rounds, each of two equal builds wins n / 2, with a standard
  // deviation of sqrt(n) / 2.
  const auto rounds = static_cast<double>(a.size());
  const double needed = (rounds + (1.3 * std::sqrt(rounds))) / 2;
  return ratio(a, b) < 1 - kLeastGain && static_cast<double>(wins) >= needed;
}

}  // namespace minitvm::tuning
