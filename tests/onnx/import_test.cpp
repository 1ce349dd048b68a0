#include "onnx/import.h"

#include <gmock/gmock.h>

#include "graph/ir/verify.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/onnx_import.h"
#include "support/onnx_writer.h"

namespace minitvm::onnx {
namespace {

using enum DataType;
using namespace write;
using testing::ElementsAre;

ir::Module imported(const std::string& graph, int64_t opset = 18) {
  ir::Module module = import_model(bytes_of(model(graph, opset)), std::nullopt);
  ir::verify(module);
  return module;
}

Tensor ints(const Ints& values) { return Tensor::of({std::ssize(values)}, values); }
Tensor integer(int64_t value) { return Tensor::of({}, Ints{value}); }
Tensor floats(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }

std::string result_types(const ir::Module& module) {
  return to_string(module.entry().signature.results);
}

Names top_level_ops(const ir::Module& module) {
  return map_each(module.entry().body.nodes, [](const ir::Node& n) { return name_of(n.op); });
}

TEST(Import, ANodeKeepsItsIdentity) {
  const ir::Module module =
      imported(input("x", Float32, {"n", "3"}) + node("Neg", {"x"}, {"y"}) +
               node("Softmax", {"y"}, {"z"}, name("head") + attribute("axis", 0)) + output("z"));
  const auto& nodes = module.entry().body.nodes;
  EXPECT_THAT(top_level_ops(module), ElementsAre("onnx.Neg", "onnx.Softmax"));
  EXPECT_EQ(nodes[0].source, "Neg_0");
  EXPECT_EQ(nodes[1].source, "head");
  EXPECT_EQ(std::get<int64_t>(nodes[1].as<ir::Composite>()->settings.at("axis")), 0);
}

TEST(Import, EqualNamesAreOneSizeAndUnnamedSizesDiffer) {
  const ir::Module module = imported(input("a", Float32, {"n", ""}) +
                                     input("b", Float32, {"n", ""}) + output("a") + output("b"));
  const ir::Types& types = module.entry().signature.params;
  EXPECT_EQ(types[0].shape[0], types[1].shape[0]);
  EXPECT_NE(types[0].shape[1], types[1].shape[1]);
}

TEST(Import, ShapeArithmeticEmitsNothing) {
  const ir::Module module =
      imported(input("x", Float32, {"b", "s", "12"}) + initializer("front", ints({0, 1})) +
               initializer("heads", ints({3, -1})) + node("Shape", {"x"}, {"shape"}) +
               node("Gather", {"shape", "front"}, {"outer"}) +
               node("Concat", {"outer", "heads"}, {"wanted"}, attribute("axis", 0)) +
               node("Reshape", {"x", "wanted"}, {"y"}) + output("y"));
  EXPECT_THAT(top_level_ops(module), ElementsAre("onnx.Reshape"));
  EXPECT_EQ(result_types(module), "(float32[b, s, 3, 4])");
}

TEST(Import, TheGuardThatExportersPutBeforeExpandEmitsNothing) {
  const ir::Module module = imported(
      input("x", Float32, {"n"}) + input("row", Float32, {"1", "5"}) +
      initializer("keep", ints({-1})) + initializer("one", integer(1)) +
      node("Shape", {"x"}, {"n"}) + node("Concat", {"n", "keep"}, {"asked"}, attribute("axis", 0)) +
      node("Equal", {"asked", "keep"}, {"kept"}) + node("Where", {"kept", "one", "asked"}, {"to"}) +
      node("Expand", {"row", "to"}, {"y"}) + output("y"));
  EXPECT_THAT(top_level_ops(module), ElementsAre("onnx.Expand"));
  EXPECT_EQ(result_types(module), "(float32[n, 5])");
}

TEST(Import, ATableOfPositionsLeavesTheLengthPlainAndBoundsIt) {
  const ir::Module module =
      imported(input("x", Float32, {"n"}) + initializer("table", floats({1, 2, 3})) +
               initializer("zero", ints({0})) + node("Shape", {"x"}, {"n"}) +
               node("Slice", {"table", "zero", "n"}, {"used"}) + node("Add", {"x", "used"}, {"y"}) +
               output("y"));
  EXPECT_EQ(result_types(module), "(float32[n])");
  EXPECT_EQ(ir::evaluate(module, {{"x", floats({10, 20})}})[0], floats({11, 22}));
  EXPECT_ERROR(ir::evaluate(module, {{"x", floats({0, 0, 0, 0})}}), "cannot broadcast");
}

TEST(Import, SizesThatAreKnownSurviveBesideOnesThatAreData) {
  const ir::Module module = imported(
      input("x", Float32, {"n"}) + input("rows", Int64, {"1"}) + initializer("two", ints({2})) +
      node("Concat", {"rows", "two"}, {"wanted"}, attribute("axis", 0)) +
      node("Reshape", {"x", "wanted"}, {"y"}) + output("y"));
  EXPECT_EQ(module.entry().signature.results[0].shape[1], Dim(2));
  const auto shape_for = [&](int64_t rows) {
    return ir::evaluate(module, {{"x", Tensor(Float32, {6})}, {"rows", ints({rows})}})[0].shape();
  };
  EXPECT_THAT(shape_for(3), ElementsAre(3, 2));
  EXPECT_THAT(shape_for(-1), ElementsAre(3, 2));
  EXPECT_ERROR(shape_for(4), "cannot reshape [6] to [4, 2]");
}

TEST(Import, AWeightStaysOverridableUnlessASizeIsTakenFromIt) {
  const ir::Module module =
      imported(input("shape", Int64, {"1"}) + input("offset", Int64, {"1"}) +
               initializer("shape", ints({-1})) + initializer("offset", ints({5})) +
               node("Neg", {"offset"}, {"negated"}) + node("Abs", {"shape"}, {"size"}) +
               node("Reshape", {"negated", "size"}, {"y"}) + output("y"));
  EXPECT_FALSE(module.inputs[0].overridable);
  EXPECT_TRUE(module.inputs[1].overridable);
  EXPECT_EQ(ir::evaluate(module, {})[0], ints({-5}));
  EXPECT_EQ(ir::evaluate(module, {{"offset", ints({7})}})[0], ints({-7}));
}

TEST(Import, FloatWeightsAreNotFolded) {
  const ir::Module module =
      imported(initializer("w", floats({1, 2})) + node("Neg", {"w"}, {"y"}) + output("y"));
  EXPECT_THAT(top_level_ops(module), ElementsAre("onnx.Neg"));
}

TEST(Import, AnIndexOutOfRangeIsNamedWithItsNode) {
  const ir::Module module =
      imported(input("ids", Int64, {"n"}) + initializer("table", floats({1, 2, 3})) +
               node("Gather", {"table", "ids"}, {"y"}, name("embed")) + output("y"));
  const auto look_up = [&](const Ints& ids) {
    return ir::evaluate(module, {{"ids", ints(ids)}})[0];
  };
  EXPECT_EQ(look_up({-3, 2, -1}), floats({1, 3, 3}));
  EXPECT_EQ(look_up({}), floats({}));
  EXPECT_ERROR(look_up({0, 3}), "embed: the index 3 is out of range for an axis of 3");
  EXPECT_ERROR(look_up({-4, 0}), "embed: the index -4 is out of range");
}

TEST(Import, ABranchOnAKnownShapeImportsOneSide) {
  const std::string squeezed = node("Squeeze", {"x", "zero"}, {"a"}) + output("a");
  const ir::Module module = imported(
      input("x", Float32, {"2"}) + initializer("zero", ints({0})) + initializer("one", ints({1})) +
      node("Shape", {"x"}, {"n"}) + node("Equal", {"n", "one"}, {"single"}) +
      node("If", {"single"}, {"y"},
           graph_attribute("then_branch", squeezed) + graph_attribute("else_branch", output("x"))) +
      output("y"));
  EXPECT_EQ(result_types(module), "(float32[2])");
}

TEST(Import, ABranchOnDataMayChangeASize) {
  const std::string twice = node("Concat", {"x", "x"}, {"a"}, attribute("axis", 0)) + output("a");
  const ir::Module module = imported(
      input("x", Float32, {"1"}) + input("c", Bool, {}) +
      node("If", {"c"}, {"y"},
           graph_attribute("then_branch", twice) + graph_attribute("else_branch", output("x"))) +
      output("y"));
  const auto run = [&](bool c) {
    return ir::evaluate(module, {{"x", floats({4})}, {"c", Tensor::of({}, std::vector{c})}})[0];
  };
  EXPECT_EQ(run(true), floats({4, 4}));
  EXPECT_EQ(run(false), floats({4}));
}

/// A loop of `turns` turns, whose body computes "slice" from the count "i".
ir::Module stacking_loop(const std::string& nodes) {
  const std::string body = input("i", Int64, {}) + input("going", Bool, {}) + nodes +
                           node("Identity", {"going"}, {"again"}) + output("again") +
                           output("slice");
  return imported(
      input("turns", Int64, {}) + initializer("yes", Tensor::of({}, std::vector{true})) +
      node("Loop", {"turns", "yes"}, {"y"}, graph_attribute("body", body)) + output("y"));
}

TEST(Import, ACountedLoopIsAScan) {
  const ir::Module module = stacking_loop(node("Mul", {"i", "i"}, {"slice"}));
  EXPECT_TRUE(module.entry().body.nodes.back().regions[0].nodes.back().is<ir::Scan>());
  EXPECT_EQ(ir::evaluate(module, {{"turns", integer(4)}})[0], ints({0, 1, 4, 9}));
  EXPECT_EQ(ir::evaluate(module, {{"turns", integer(-1)}})[0], ints({}));
}

TEST(Import, ALoopStacksSlicesWhoseSizeOnlyItsBodyKnows) {
  const auto ranges = [](const std::string& start) {
    return stacking_loop(initializer("one", integer(1)) + initializer("two", integer(2)) +
                         node("Add", {"i", "two"}, {"end"}) +
                         node("Range", {start, "end", "one"}, {"slice"}));
  };
  EXPECT_EQ(ir::evaluate(ranges("i"), {{"turns", integer(5)}})[0],
            Tensor::of({5, 2}, Ints{0, 1, 1, 2, 2, 3, 3, 4, 4, 5}));
  EXPECT_ERROR(ir::evaluate(ranges("one"), {{"turns", integer(2)}}),
               "one turn gives the shape [2] and an earlier one [1]");
}

TEST(Import, AnOpsetFromTheFutureIsAccepted) {
  const std::string graph = input("x", Float32, {"1"}) + node("Neg", {"x"}, {"y"}) + output("y");
  EXPECT_EQ(ir::evaluate(imported(graph, 1000), {{"x", floats({2})}})[0], floats({-2}));
}

TEST(ReadTensor, TakesRawPackedAndUnpackedElements) {
  const Tensor expected = Tensor::of({2}, std::vector<int8_t>{3, -1});
  const std::string header = field(1, 2) + field(2, static_cast<int64_t>(Int8));
  EXPECT_EQ(read_tensor(bytes_of(tensor("t", expected))), expected);
  EXPECT_EQ(read_tensor_name(bytes_of(tensor("t", expected))), "t");
  EXPECT_EQ(read_tensor(bytes_of(header + field(5, 3) + field(5, -1))), expected);
  EXPECT_EQ(read_tensor(bytes_of(header + field(5, "\x03" + field(5, -1).substr(1)))), expected);
}

}  // namespace
}  // namespace minitvm::onnx
