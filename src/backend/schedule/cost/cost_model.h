#pragma once

#include <vector>

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// The estimated cost of some nests on a typical core. It is good for ranking schedules, and not
/// for predicting times.
struct Cost {
  double seconds = 0;
  /// The bytes that miss the second-level cache.
  double traffic = 0;
  /// The fraction of the threads' time in which they work.
  double parallelism = 1;
};

/// The conditions under which the nests are taken to run.
struct CostContext {
  const Machine& machine;
  int threads = 1;
  /// A number for each of the kernel's sizes.
  Substitution sizes;
  /// Whether constants come from main memory.
  bool cold_constants = false;
};

/// Nests that run at compile time cost nothing.
Cost estimate_cost(const std::vector<kernel::Nest>& nests, const CostContext& context);

/// The peak number of operations a second, in the same model.
double peak_flops(const CostContext& context, DataType dtype);

}  // namespace minitvm::schedule
