#include "support/compare.h"

#include <cmath>

namespace minitvm {
namespace {

/// Whether the tensor is still close to itself with one element changed to `value`.
bool accepts(const Shape& shape, const std::vector<float>& expected, size_t index, float value) {
  std::vector<float> actual = expected;
  actual[index] = value;
  return close(Tensor::of<float>(shape, expected), Tensor::of<float>(shape, actual));
}

TEST(Close, AHugeElementExcusesNoSmallOne) {
  EXPECT_FALSE(accepts({2}, {1e9F, 1}, 1, 1.001F));
  EXPECT_FALSE(accepts({4}, {1e9F, 1, 2, 0}, 3, 0.001F));
  EXPECT_FALSE(accepts({4}, {INFINITY, INFINITY, INFINITY, 1}, 3, 1.001F));
  EXPECT_TRUE(accepts({2}, {1e9F, 1}, 0, 1.00001e9F));
}

TEST(Close, EachRowHasItsOwnScale) {
  std::vector<float> rows(48, 1e6F);
  std::fill_n(rows.begin(), 17, 1.0F);
  rows[17] = 1e6F;
  EXPECT_FALSE(accepts({3, 16}, rows, 0, 1.001F));
  EXPECT_TRUE(accepts({3, 16}, rows, 16, 1.001F));
}

TEST(Close, ASumThatCancelsKeepsTheRoundingOfItsTerms) {
  EXPECT_TRUE(accepts({5}, {3, -2, 0, 0, 0}, 4, 1e-6F));
  EXPECT_FALSE(accepts({2}, {0, 0}, 1, 1e-30F));
}

TEST(Close, NoErrorMayExceedTheToleranceOfTheLargest) {
  EXPECT_TRUE(accepts({3}, {1, 1, 1}, 0, 1.000019F));
  EXPECT_FALSE(accepts({3}, {1, 1, 1}, 0, 1.000021F));
}

TEST(Close, WhatIsNotFiniteEqualsOnlyItself) {
  EXPECT_TRUE(accepts({2}, {NAN, INFINITY}, 0, NAN));
  EXPECT_FALSE(accepts({2}, {NAN, 1}, 0, 1));
  EXPECT_FALSE(accepts({2}, {1, 1}, 0, NAN));
  EXPECT_FALSE(accepts({2}, {INFINITY, 1}, 0, 3e38F));
}

TEST(Close, IntegersAndShapesMustBeEqual) {
  EXPECT_FALSE(close(Tensor::of<int32_t>({1}, {1000000}), Tensor::of<int32_t>({1}, {1000001})));
  EXPECT_FALSE(close(Tensor::of<float>({1}, {1}), Tensor::of<float>({}, {1})));
}

}  // namespace
}  // namespace minitvm
