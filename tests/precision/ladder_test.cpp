#include "jobs/measured/ladder.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/base/output_error.h"

namespace minitvm::precision {
namespace {

using Arithmetics = std::vector<Arithmetic>;

TEST(Ladder, TakesTheStepThatCostsLeastErrorForItsSaving) {
  using enum Arithmetic;
  const std::vector<Rung> rungs = ladder({{{Float32, 8, 0}, {BFloat16, 4, 1}, {StaticInt8, 2, 101}},
                                          {{Float32, 4, 0}, {StaticInt8, 1, 6}}});
  ASSERT_EQ(rungs.size(), 4);
  EXPECT_EQ(rungs[0].choice, Arithmetics({Float32, Float32}));
  EXPECT_EQ(rungs[1].choice, Arithmetics({BFloat16, Float32}));
  EXPECT_EQ(rungs[2].choice, Arithmetics({BFloat16, StaticInt8}));
  EXPECT_EQ(rungs[3].choice, Arithmetics({StaticInt8, StaticInt8}));
  EXPECT_EQ(rungs[3].seconds, 3);
  EXPECT_EQ(rungs[3].noise, 107);
}

TEST(Ladder, LeavesOutWhatIsSlowerOrRuinsTheOutputs) {
  using enum Arithmetic;
  const std::vector<Rung> rungs = ladder(
      {{{Float32, 1, 0}, {Int16, 1.5, 0}, {BFloat16, 0.99, 0}, {StaticInt8, 0.1, INFINITY}}});
  EXPECT_EQ(rungs.size(), 1);
}

Tensor floats(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }

TEST(OutputError, ItsBoundGrowsWithTheScatterOfTheRuns) {
  OutputError steady;
  OutputError scattered;
  for (const float off : {0.0F, 5.0F}) {
    steady.add({floats({13, 4})}, {floats({10, 0})});
    scattered.add({floats({10 + off, off})}, {floats({10, 0})});
  }
  EXPECT_DOUBLE_EQ(steady.error(), 0.5);
  EXPECT_DOUBLE_EQ(steady.bound(), 0.5);
  EXPECT_DOUBLE_EQ(scattered.error(), 0.5);
  EXPECT_DOUBLE_EQ(scattered.bound(), std::sqrt(0.75));
}

TEST(OutputError, ANewShapeOrNanIsInfinitelyWrong) {
  for (const Tensor& actual : {floats({1}), floats({1, NAN})}) {
    OutputError error;
    error.add({actual}, {floats({1, 2})});
    EXPECT_EQ(error.error(), INFINITY);
  }
}

}  // namespace
}  // namespace minitvm::precision
