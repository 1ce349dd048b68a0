#pragma once

#include <gtest/gtest.h>
#include <minitvm/tensor.h>

#include <ostream>
#include <vector>

namespace minitvm {

/// Whether the types and shapes are equal, integers are equal, and each float is within its type's
/// tolerance of the expected one. NaN equals NaN, and an infinity only itself.
///
/// The tolerance is a share of the element's own magnitude plus twice the typical one, because a
/// sum whose terms cancel keeps their rounding errors. The typical magnitude is the median of those
/// in the element's row that are finite and not zero, so a few huge elements or other rows excuse
/// nothing. A row with fewer than 16 of those is too short to go by, and takes the whole tensor's
/// median. No element is allowed more than that share of the largest one.
testing::AssertionResult close(const Tensor& expected, const Tensor& actual);
testing::AssertionResult close(const std::vector<Tensor>& expected,
                               const std::vector<Tensor>& actual);

/// How GoogleTest shows a tensor.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace minitvm
