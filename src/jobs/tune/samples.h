#pragma once

#include <string>
#include <vector>

#include "jobs/tune/task.h"

namespace minitvm::tuning {

/// The inputs of one run of a kernel.
struct Sample {
  /// The values of the kernel's sizes, in the order of `all_sizes`.
  Ints sizes;
  /// A tensor for each of the kernel's parameters. An Output's elements mean nothing.
  std::vector<Tensor> params;
};

/// Makes a sample for each of the task's sets of inputs.
std::vector<Sample> make_samples(const Task& task);

/// The less precise of two floating-point types.
DataType coarser(DataType a, DataType b);
/// The least precise type that the kernel rounds any value to.
DataType coarsest_float(const kernel::Kernel& kernel);

/// Describes the first place where two results differ by more than another order of summation
/// explains, or is empty if there is none. `coarsest` is the least precise type that was used in
/// computing them.
std::string mismatch(const Tensor& actual, const Tensor& expected, DataType coarsest);

}  // namespace minitvm::tuning
