#pragma once

#include <vector>

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// What a model of a typical core expects of some nests. It is meant for ranking.
struct Cost {
  double seconds = 0;
  /// Bytes that miss the second-level cache.
  double traffic = 0;
  /// The share of the threads' time in which they work.
  double parallelism = 1;
};

struct CostContext {
  const Machine& machine;
  int threads = 1;
  /// A number for each of the kernel's sizes.
  Substitution sizes;
  /// Whether constants come from main memory.
  bool cold_constants = false;
};

/// Nests that run at compile time cost nothing.
Cost estimate_cost(const std::vector<kernel::Nest>& nests, const CostContext& given);

/// Operations a second, in the same model.
double peak_flops(const CostContext& given, DataType dtype);

}  // namespace minitvm::schedule
