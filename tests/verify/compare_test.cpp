#include "jobs/verify/compare.h"

#include <gtest/gtest.h>

#include <limits>

namespace minitvm::jobs {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

Comparison compare_one(float actual, float expected) {
  return compare(Tensor::of<float>({}, {actual}), Tensor::of<float>({}, {expected}),
                 test_data_tolerance(DataType::Float32));
}

bool agree(float actual, float expected) { return compare_one(actual, expected).mismatch.empty(); }

TEST(Comparison, FloatsAgreeWithinTheTolerance) {
  EXPECT_TRUE(agree(1000.9F, 1000));
  EXPECT_FALSE(agree(1001.1F, 1000));
  EXPECT_TRUE(agree(-0.9e-5F, 0));
  EXPECT_FALSE(agree(-1.1e-5F, 0));
  EXPECT_EQ(compare_one(1, 1.5).largest_error, 0.5);
}

TEST(Comparison, WhatIsNotFiniteEqualsOnlyItself) {
  const std::vector<float> values{kNaN, kInfinity, -kInfinity, 1};
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < values.size(); ++j) {
      EXPECT_EQ(agree(values[i], values[j]), i == j) << values[i] << ", " << values[j];
    }
  }
}

TEST(Comparison, IntegersMustBeEqual) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  const Tensor expected = Tensor::of<int64_t>({2, 2}, {0, 0, kLarge, 4});
  const Tensor actual = Tensor::of<int64_t>({2, 2}, {0, 0, kLarge + 1, 5});
  EXPECT_EQ(compare(actual, expected, reference_tolerance(expected)).mismatch,
            "2 of 4 elements differ; the first, at [1, 0], is 1152921504606846977, expected "
            "1152921504606846976");
}

TEST(Comparison, TypesAndShapesMustBeEqual) {
  const Tensor expected(DataType::Float32, {2, 3});
  EXPECT_EQ(compare(expected.reshaped({3, 2}), expected, {}).mismatch,
            "it is float32[3, 2], expected float32[2, 3]");
  EXPECT_NE(compare(Tensor(DataType::Int32, {2, 3}), expected, {}).mismatch, "");
}

TEST(Comparison, TheReferenceToleranceFollowsTypicalElementsAndNotAMask) {
  const Tensor expected = Tensor::of<float>({5}, {0, 100, -100, -1e9, kInfinity});
  EXPECT_DOUBLE_EQ(reference_tolerance(expected).absolute, 0.01);
}

}  // namespace
}  // namespace minitvm::jobs
