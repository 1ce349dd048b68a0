#pragma once

#include <gtest/gtest.h>
#include <minitvm/tensor.h>

#include <ostream>
#include <vector>

namespace minitvm {

/// Whether the types and shapes are equal, integers are equal, and floats differ by no more than
/// their type's tolerance times the largest finite magnitude in `expected`. NaN equals NaN.
testing::AssertionResult close(const Tensor& expected, const Tensor& actual);
testing::AssertionResult close(const std::vector<Tensor>& expected,
                               const std::vector<Tensor>& actual);

/// How GoogleTest shows a tensor.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace minitvm
