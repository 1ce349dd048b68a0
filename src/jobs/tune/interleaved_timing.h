#pragma once

// Compares builds of one model by timing them in turns, over several rounds. Whatever else the
// machine is doing then affects all of them alike.

#include <minitvm/executable.h>

#include <map>
#include <string>
#include <vector>

namespace minitvm::tuning {

/// One time in seconds for each round.
using Timings = std::vector<double>;
/// Maps each kernel's name to the total time of its calls in a run.
using KernelTimings = std::map<std::string, Timings>;

/// Each of these two takes about `seconds`, or `least_timing_seconds` if that is more.
std::vector<Timings> time_interleaved(const std::vector<Executable>& builds,
                                      const NamedTensors& inputs, double seconds);
std::vector<KernelTimings> profile_interleaved(const std::vector<Executable>& builds,
                                               const NamedTensors& inputs, double seconds);
double least_timing_seconds(size_t builds, double run_seconds);

double median(Timings timings);
/// The median over the rounds of a / b.
double ratio(const Timings& a, const Timings& b);
/// Whether a is faster than b by a large enough margin, and in enough of the rounds, that it is
/// unlikely to be chance.
bool is_faster(const Timings& a, const Timings& b);

}  // namespace minitvm::tuning
