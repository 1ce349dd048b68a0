#include "compile/pipeline/specializer.h"

#include <gtest/gtest.h>
#include <minitvm/minitvm.h>

#include <future>
#include <latch>
#include <random>

#include "support/base/progress.h"
#include "support/errors.h"
#include "support/onnx_writer.h"

namespace minitvm {
namespace {

using namespace onnx::write;

/// Computes sum(x + bias, axes). It is open since `axes` is an input, and `bias` is an overridable
/// weight of zeros. The output's name is new each time, so no library for it is in the disk cache.
Graph open_sum() {
  const std::string y = "y" + std::to_string(std::random_device()());
  return load(bytes_of(
      model(input("x", DataType::Int64, {"2", "2"}) + input("axes", DataType::Int64, {"1"}) +
            input("bias", DataType::Int64, {"2"}) +
            initializer("bias", Tensor::of({2}, Ints{0, 0})) + node("Add", {"x", "bias"}, {"z"}) +
            node("ReduceSum", {"z", "axes"}, {y}, attribute("keepdims", 0)) + output(y))));
}

NamedTensors along(int64_t axis) {
  return {{"x", Tensor::of({2, 2}, Ints{1, 2, 3, 4})}, {"axes", Tensor::of({1}, Ints{axis})}};
}

Tensor two(int64_t first, int64_t second) { return Tensor::of({2}, Ints{first, second}); }

TEST(Specializer, KeepsALibraryForEachValueAndEachSetOfOverriddenWeights) {
  const Specializer sum(open_sum(), {}, nullptr);
  NamedTensors biased = along(0);
  biased["bias"] = two(10, 20);
  EXPECT_EQ(sum.run(along(0)).at(0), two(4, 6));
  EXPECT_EQ(sum.run(along(1)).at(0), two(3, 7));
  EXPECT_EQ(sum.run(biased).at(0), two(24, 46));

  const ProgressListener no_compiling([](std::string_view, double) { fail("it compiled again"); });
  biased["bias"] = two(1, 1);
  EXPECT_EQ(sum.run(biased).at(0), two(6, 8));
  EXPECT_EQ(sum.run(along(0)).at(0), two(4, 6));
  biased["bais"] = two(1, 1);
  EXPECT_ERROR(sum.run(biased), "no input named 'bais'");
}

TEST(Specializer, RunsALoadedLibraryWhileAnotherThreadCompiles) {
  const Executable sum = compile(open_sum());
  sum.run(along(0));
  std::latch compiling(1);
  std::latch go_on(1);
  auto other = std::async(std::launch::async, [&] {
    const ProgressListener pause([&](std::string_view, double) {
      if (!compiling.try_wait()) compiling.count_down();
      go_on.wait();
    });
    return sum.run(along(1));
  });
  compiling.wait();
  EXPECT_EQ(sum.run(along(0)).at(0), two(4, 6));
  EXPECT_EQ(sum.run(along(-1)).at(0), two(3, 7));
  go_on.count_down();
  EXPECT_EQ(other.get().at(0), two(3, 7));
}

TEST(Specializer, CompilesAgainAfterAFailure) {
  const Executable sum = compile(open_sum());
  {
    const ProgressListener failing([](std::string_view, double) { fail("stopped"); });
    EXPECT_ERROR(sum.run(along(0)), "stopped");
  }
  EXPECT_EQ(sum.run(along(0)).at(0), two(4, 6));
}

TEST(Specializer, EvictsTheOldestLibraryWhichStillRunsForWhoeverHoldsIt) {
  // A Squeeze without axes needs a library for each shape.
  const Specializer squeeze(load(bytes_of(model(input("x", DataType::Int64, {"n"}) +
                                                node("Squeeze", {"x"}, {"y"}) + output("y")))),
                            {}, nullptr);
  const auto of_length = [](size_t n) {
    return NamedTensors{{"x", Tensor::of({static_cast<int64_t>(n)}, sequence(0, n))}};
  };
  auto oldest = squeeze.model_for(of_length(2));
  const std::weak_ptr second_oldest = squeeze.model_for(of_length(3));
  for (size_t n = 4; n <= Specializer::kLibrariesKept + 2; ++n) squeeze.model_for(of_length(n));
  EXPECT_FALSE(second_oldest.expired());
  EXPECT_EQ(oldest.use_count(), 1);
  EXPECT_EQ(oldest->run(of_length(2)).at(0), two(0, 1));
}

}  // namespace
}  // namespace minitvm
