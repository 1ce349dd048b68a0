#pragma once

#include <string>
#include <vector>

#include "jobs/tune/task.h"

namespace minitvm::tuning {

/// What one run of a kernel starts from.
struct Sample {
  /// In the order of `all_sizes`.
  Ints sizes;
  /// By position. An Output's elements mean nothing.
  std::vector<Tensor> params;
};

/// One for each of the task's sets of inputs.
std::vector<Sample> make_samples(const Task& task);

/// Of two floating-point types.
DataType coarser(DataType a, DataType b);
/// The type that the kernel rounds to most coarsely.
DataType coarsest_float(const kernel::Kernel& kernel);

/// Says where two results differ by more than another order of summation explains, given the
/// coarsest type on their way. Empty if nowhere.
std::string mismatch(const Tensor& actual, const Tensor& expected, DataType coarsest);

}  // namespace minitvm::tuning
