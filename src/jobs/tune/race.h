#pragma once

// Builds of one model take turns, so that whatever else the machine does falls on all alike.

#include <minitvm/executable.h>

#include <map>
#include <string>
#include <vector>

namespace minitvm::tuning {

/// Seconds, in each round.
using Laps = std::vector<double>;
/// By the kernels' names, for all their calls in a run.
using KernelLaps = std::map<std::string, Laps>;

/// These take about `seconds`, or `least_race_seconds` if that is more.
std::vector<Laps> race(const std::vector<Executable>& builds, const NamedTensors& inputs,
                       double seconds);
std::vector<KernelLaps> race_kernels(const std::vector<Executable>& builds,
                                     const NamedTensors& inputs, double seconds);
double least_race_seconds(size_t builds, double run_seconds);

double median(Laps laps);
/// The median over the rounds of a / b.
double ratio(const Laps& a, const Laps& b);
/// By enough, and in enough of the rounds, not to be luck.
bool is_faster(const Laps& a, const Laps& b);

}  // namespace minitvm::tuning
