#include "jobs/tune/race.h"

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
/// A turn is one run or this long. Its last run counts, which finds the caches as its own build
/// leaves them.
constexpr double kTurnSeconds = 0.004;
/// A longer run goes through the caches many times over, whatever they held.
constexpr double kWarmingSeconds = 0.02;

void take_turns(const std::vector<Executable>& builds, const NamedTensors& inputs, double seconds,
                const std::function<void(size_t)>& lap) {
  const Stopwatch clock;
  double last_lap = 0;
  for (size_t round = 0; round < kMostRounds; ++round) {
    if (round >= kLeastRounds && clock.seconds() * (round + 1) > seconds * round) break;
    for (size_t turn = 0; turn < builds.size(); ++turn) {
      const size_t build = (turn + round) % builds.size();
      // The last build's threads spin for a moment before they sleep.
      std::this_thread::sleep_for(std::chrono::microseconds(300));
      for (const Stopwatch warming;
           last_lap < kWarmingSeconds && warming.seconds() < kTurnSeconds;) {
        builds[build].run(inputs);
      }
      const Stopwatch timer;
      lap(build);
      last_lap = timer.seconds();
    }
  }
}

}  // namespace

std::vector<Laps> race(const std::vector<Executable>& builds, const NamedTensors& inputs,
                       double seconds) {
  std::vector<Laps> laps(builds.size());
  take_turns(builds, inputs, seconds, [&](size_t build) {
    Laps runs;
    for (const Stopwatch turn; runs.empty() || turn.seconds() < kTurnSeconds;) {
      const Stopwatch timer;
      builds[build].run(inputs);
      runs.push_back(timer.seconds());
    }
    laps[build].push_back(median(runs));
  });
  return laps;
}

std::vector<KernelLaps> race_kernels(const std::vector<Executable>& builds,
                                     const NamedTensors& inputs, double seconds) {
  std::vector<KernelLaps> laps(builds.size());
  take_turns(builds, inputs, seconds, [&](size_t build) {
    std::map<std::string, double> totals;
    for (const KernelProfile& site : builds[build].profile(inputs))
      totals[site.name] += site.seconds;
    for (const auto& [name, total] : totals) laps[build][name].push_back(total);
  });
  return laps;
}

double least_race_seconds(size_t builds, double run_seconds) {
  const double warming = run_seconds < kWarmingSeconds ? run_seconds + (2 * kTurnSeconds) : 0;
  return static_cast<double>(builds * kLeastRounds) * (run_seconds + warming);
}

double median(Laps laps) {
  std::ranges::sort(laps);
  return (laps[(laps.size() - 1) / 2] + laps[laps.size() / 2]) / 2;
}

double ratio(const Laps& a, const Laps& b) {
  return median(
      map_each(sequence(0, a.size()), [&](int64_t i) { return b[i] > 0 ? a[i] / b[i] : 1; }));
}

bool is_faster(const Laps& a, const Laps& b) {
  constexpr double kLeastGain = 0.005;
  const auto wins =
      std::ranges::count_if(sequence(0, a.size()), [&](int64_t i) { return a[i] < b[i]; });
  // Equal builds win half the rounds, give or take half the root of their number.
  const auto rounds = static_cast<double>(a.size());
  const double needed = (rounds + (1.3 * std::sqrt(rounds))) / 2;
  return ratio(a, b) < 1 - kLeastGain && static_cast<double>(wins) >= needed;
}

}  // namespace minitvm::tuning
