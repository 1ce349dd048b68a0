#pragma once

#include <minitvm/tensor.h>

#include <string>

namespace minitvm::jobs {

/// A float may be off by `absolute + relative * |expected|`. Other types must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// The tolerance for ONNX's test data.
Tolerance test_data_tolerance(DataType dtype);

/// The tolerance for the reference evaluator's result. Its absolute part follows the size of a
/// typical element, since a sum whose terms cancel keeps the rounding errors of those terms.
Tolerance reference_tolerance(const Tensor& expected);

/// The tolerance for a result of a model that was converted to hold values in a narrow type.
Tolerance mixed_tolerance(const Tensor& expected, DataType narrow);

struct Comparison {
  double largest_error = 0;
  /// It describes the first difference, and is empty if the tensors agree.
  std::string mismatch;
};

/// NaN equals NaN, and an infinity only itself.
Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

}  // namespace minitvm::jobs
