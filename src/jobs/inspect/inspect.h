#pragma once

#include <minitvm/executable.h>

#include <string>
#include <vector>

#include "backend/lower/lower.h"

namespace minitvm::jobs {

/// The most operations, and the most bytes from main memory, that the target handles in a second.
struct PeakRates {
  double flops = 0;
  double bytes = 0;
};

/// A model that has been lowered for the shapes of its inputs, and timed if it can run here.
struct Inspection {
  std::string target;
  int threads = 0;
  NamedTensors inputs;
  lower::Lowered lowered;
  /// There is one profile for each place at which the program launches a kernel.
  std::vector<KernelProfile> sites;
  /// What one run allocates besides the workspace and the outputs.
  int64_t heap_bytes = 0;
  PeakRates peak;
  /// This is empty if the model was timed. Otherwise the times and `peak` are zero.
  std::string why_untimed;
};

Inspection inspect_model(const Graph& graph, CompileOptions options, const NamedTensors& given);

}  // namespace minitvm::jobs
