#include <minitvm/debug.h>
#include <minitvm/minitvm.h>

#include "support/compare.h"
#include "support/errors.h"

namespace minitvm {
namespace {

TEST(Debug, PrintsFromABranch) {
  GraphBuilder b;
  const Value x = b.input("x", DataType::Float32, {"n"});
  const auto branch = [&](const char* format) {
    return [&, format] {
      debug::print(b, format, {x});
      return Values{};
    };
  };
  b.cond(b.input("loud", DataType::Bool, {}), branch("{{x}} = {:+.1f}"), branch("%s {}"));
  b.output("y", x);
  const Executable model = compile(b.build());
  testing::internal::CaptureStdout();
  for (const bool loud : {true, false}) {
    model({Tensor::of<float>({2}, {1, -0.3F}), Tensor::of<bool>({}, {loud})});
  }
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "{x} = [+1.0, -0.3]\n%s [1.0, -0.3]\n");
}

TEST(Debug, RefusesAFormatThatDoesNotFit) {
  GraphBuilder b;
  const Value x = b.input("x", DataType::Float32, {});
  EXPECT_ERROR(debug::print(b, "{} {}", {x}), "2 fields for 1 arrays");
  EXPECT_ERROR(debug::print(b, "} {}", {x}), "a single '}'");
  EXPECT_ERROR(debug::print(b, "{}", {b.pack({x})}), "only arrays");
}

TEST(Debug, NamesTheSourceOfANan) {
  GraphBuilder b;
  const Value x = b.input("x", DataType::Float32, {});
  debug::set_source(b, "the logarithm");
  b.output("y", log(x));
  const Executable model = compile(b.build(), {.check_nans = true});
  EXPECT_ERROR(model({Tensor::of<float>({}, {-1})}), "the logarithm: log made a NaN");
}

}  // namespace
}  // namespace minitvm
