#include "compile/library/sample_inputs.h"

#include <gtest/gtest.h>

#include <set>

#include "support/compare.h"
#include "support/errors.h"

namespace minitvm {
namespace {

using Shapes = std::map<std::string, Shape>;

std::vector<TensorInfo> inputs() {
  return {{"x", DataType::Float32, {"batch", "length", 30}},
          {"mask", DataType::Int64, {"batch", "length"}}};
}

TEST(SampleInputs, AreRepeatableAndValid) {
  const NamedTensors tensors = with_sample_inputs({}, inputs());
  EXPECT_EQ(tensors, with_sample_inputs({}, inputs()));
  EXPECT_EQ(shapes_of(tensors), (Shapes{{"x", {1, 64, 30}}, {"mask", {1, 64}}}));

  const auto mask = tensors.at("mask").values<int64_t>();
  EXPECT_EQ(std::set(mask.begin(), mask.end()), (std::set<int64_t>{0, 1}));
  double squares = 0;
  for (const float value : tensors.at("x").values<float>()) squares += value * value;
  EXPECT_NEAR(squares / (64 * 30), 1, 0.15);
}

TEST(SampleInputs, TakeSizesFromWhatIsGiven) {
  const Shapes expected{{"x", {2, 5, 30}}, {"mask", {2, 5}}};
  const Tensor mask(DataType::Int64, {2, 5});
  const NamedTensors tensors = with_sample_inputs({{"mask", mask}}, inputs());
  EXPECT_EQ(tensors.at("mask"), mask);
  EXPECT_EQ(shapes_of(tensors), expected);
  EXPECT_EQ(shapes_of(with_sample_inputs({}, inputs(), {{"mask", {2, 5}}})), expected);
  EXPECT_EQ(shapes_of(with_sample_inputs({}, inputs(), {}, {{"batch", 2}, {"length", 5}})),
            expected);
}

TEST(SampleInputs, RefuseUnknownNames) {
  EXPECT_ERROR(with_sample_inputs({}, inputs(), {{"y", {1}}}), "no input 'y'");
  EXPECT_ERROR(with_sample_inputs({}, inputs(), {}, {{"width", 1}}), "'width'");
}

}  // namespace
}  // namespace minitvm
