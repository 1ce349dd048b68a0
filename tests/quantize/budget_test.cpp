#include <gtest/gtest.h>

#include <cmath>

#include "jobs/quantize/job.h"
#include "onnx/edit.h"
#include "support/onnx_writer.h"

namespace minitvm::quantize {
namespace {

using precision::QuantizationMode;
using precision::QuantizedLayer;
using Words = std::vector<std::string>;

Tensor waves(const Shape& shape) {
  Tensor tensor(DataType::Float32, shape);
  float angle = 0;
  for (float& value : tensor.values<float>()) value = std::sin(angle += 1 + (angle / 100));
  return tensor;
}

/// The products a, b and c in a row, under a budget that anything meets and a clock that says
/// what each takes in integers, against a millisecond in floats.
precision::QuantizationReport timed(const std::map<std::string, double>& after,
                                    QuantizationConfig config = {}) {
  using namespace onnx::write;
  const std::string file = model(
      input("x", DataType::Float32, {"n", "4"}) + initializer("w", waves({4, 4})) +
      node("MatMul", {"x", "w"}, {"p"}, name("a")) + node("MatMul", {"p", "w"}, {"q"}, name("b")) +
      node("MatMul", {"q", "w"}, {"y"}, name("c")) + output("y"));
  config.max_drop = 100;
  const NamedTensors data{{"x", waves({8, 4})}, {"labels", Tensor(DataType::Int64, {8})}};
  const auto clock = [&](const auto&...) {
    return Timing{{1, {{"a", 1e-3}, {"b", 1e-3}, {"c", 1e-3}}}, {1, after}};
  };
  return Job(load(bytes_of(file)), data, config, clock).run().report();
}

Words types(const precision::QuantizationReport& report) {
  return map_each(report.layers, std::mem_fn(&QuantizedLayer::type));
}

int64_t quantizers(const precision::QuantizationReport& report) {
  return std::ranges::count(onnx::edit::Model(report.graph).nodes, "QuantizeLinear",
                            &onnx::edit::Node::op_type);
}

TEST(Budget, ASlowerLayerStaysFloatUnlessSizeIsAskedFor) {
  const std::map<std::string, double> after{{"a", 5e-4}, {"b", 2e-3}, {"c", 1.05e-3}};
  for (const auto mode : {QuantizationMode::Static, QuantizationMode::Qat}) {
    const auto report = timed(after, {.mode = mode});
    EXPECT_EQ(types(report), (Words{"int8", "float32", "int8"}));
    EXPECT_EQ(report.layers[1].reason, "it takes 2.0 times as long in integers");
    EXPECT_EQ(quantizers(report), 2);
  }
  const auto small = timed(after, {.prefer_size = true});
  EXPECT_EQ(types(small), Words(3, "int8"));
  EXPECT_EQ(quantizers(small), 3);
}

TEST(Budget, SaysSoIfEveryLayerIsSlower) {
  const auto report = timed({{"a", 1}, {"b", 1}, {"c", 1}});
  EXPECT_EQ(quantizers(report), 0);
  EXPECT_TRUE(report.notes.at(0).starts_with("every layer is slower"));
}

TEST(Budget, WhatAClockCannotTellIsNotSlower) {
  const Timing timing{{1, {{"brief", 1e-6}}}, {1, {{"brief", 5e-6}, {"unseen", 1}}}};
  EXPECT_EQ(timing.slowdown("brief"), std::nullopt);
  EXPECT_EQ(timing.slowdown("unseen"), std::nullopt);
}

TEST(Budget, OnlyTheLayersThatMustAreLeftOut) {
  const std::vector<size_t> order{4, 2, 0, 5, 1, 3};
  for (unsigned frail = 1; frail < 64; ++frail) {
    Chosen sound;
    for (const size_t i : order) {
      if ((frail >> i & 1) == 0) sound.insert(i);
    }
    const auto fits = [&](const Chosen& chosen) { return std::ranges::includes(sound, chosen); };
    EXPECT_EQ(most_that_fit(order, fits), sound) << frail;
  }
}

}  // namespace
}  // namespace minitvm::quantize
