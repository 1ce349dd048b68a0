// The passes that change the boundaries of functions: specialize, inline_calls, remove_barriers
// and flatten_tuples.

#include <gtest/gtest.h>

#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/errors.h"
#include "support/small_modules.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

ir::Module open_layer() {
  return ir::parse(R"(minitvm 1
    function main(%x: float32[n, k], %w: float32[2, 1] = [3, 4], %skip: float32[n, 1]) {
      %rows = reshape %x {shape=[n, 2]}
      %product = contract %rows, %w
      %y = add %product, %skip
      return %y })");
}

TEST(Specialize, AWeightBecomesAConstantUnlessItIsKept) {
  const NamedTensors inputs{{"x", Tensor::of<float>({1, 2}, {1, 10})},
                            {"skip", Tensor::of<float>({1, 1}, {100})}};
  const ir::Module bound = specialize(open_layer(), {});
  EXPECT_EQ(bound.inputs.size(), 2);
  EXPECT_EQ(ir::evaluate(bound, inputs).at(0), Tensor::of<float>({1, 1}, {143}));

  const ir::Module kept = specialize(open_layer(), {.kept = {"w"}});
  NamedTensors with_weight = inputs;
  with_weight.emplace("w", Tensor::of<float>({2, 1}, {5, 6}));
  EXPECT_EQ(ir::evaluate(kept, with_weight).at(0), Tensor::of<float>({1, 1}, {165}));
}

TEST(Specialize, AFixedSizeReachesEveryValueAndSettlesRequirements) {
  for (const Bindings& bindings :
       {Bindings{.shapes = {{"x", {7, 2}}}}, Bindings{.dims = {{"n", 7}, {"k", 2}}}}) {
    const ir::Module module = specialize(open_layer(), bindings);
    EXPECT_EQ(operand_types(module, "add"), "float32[7, 1], float32[7, 1]");
    EXPECT_THAT(operations_in(module), testing::Not(testing::HasSubstr("require")));
    const NamedTensors inputs = random_inputs(module);
    EXPECT_EQ(ir::evaluate(module, inputs), ir::evaluate(open_layer(), inputs));
  }
  EXPECT_EQ(operand_types(specialize(open_layer(), {.dims = {{"k", 2}}}), "add"),
            "float32[n, 1], float32[n, 1]");
}

TEST(Specialize, RefusesBindingsThatTheModuleCannotTake) {
  const auto bind = [](const Bindings& bindings) { specialize(open_layer(), bindings); };
  EXPECT_ERROR(bind({.dims = {{"m", 1}}}), "no size named 'm'");
  EXPECT_ERROR(bind({.dims = {{"n", -1}}}), "'n' cannot be -1");
  EXPECT_ERROR(bind({.shapes = {{"w", {2, 1}}}}), "no input named 'w'");
  EXPECT_ERROR(bind({.shapes = {{"skip", {3, 2}}}}), "cannot have the shape [3, 2]");
  EXPECT_ERROR(bind({.shapes = {{"x", {3, 2}}, {"skip", {4, 1}}}}), "fixed to both 3 and 4");
}

ir::Module inlined(const std::string& main) {
  const ir::Module module = small_module(main);
  return with_same_bits(module, inline_calls(module));
}

TEST(InlineCalls, CompositesAndSmallFunctionsAreInlinedAtEachSize) {
  EXPECT_EQ(operations_in(inlined(R"((%x: float32[n], %z: float32[3]) {
      %a = call %x {callee="outer"}
      %b = call %z {callee="outer"}
      return %a, %b }
    function outer(%v: float32[k]) -> (float32[k]) {
      %r = composite %v {tag="layer"} (%u: float32[k]) { %t = call %u {callee="inner"} yield %t }
      return %r }
    function inner(%v: float32[k]) -> (float32[k]) { %r = neg %v return %r })")),
            "neg neg");
}

TEST(InlineCalls, ALargeFunctionIsInlinedOnlyIfItIsCalledOnce) {
  std::string large = "function large(%0: float32[2]) -> (float32[2]) {\n";
  for (int i = 0; i < 1000; ++i) {
    large += "%" + std::to_string(i + 1) + " = sin %" + std::to_string(i) + "\n";
  }
  large += "return %1000 }";
  const std::string first = R"((%x: float32[2]) { %a = call %x {callee="large"} )";
  EXPECT_EQ(inlined(first + "return %a }" + large).functions.size(), 1);
  EXPECT_EQ(
      inlined(first + R"(%b = call %a {callee="large"} return %b })" + large).functions.size(), 2);
}

TEST(InlineCalls, OneFunctionOfACycleStays) {
  const ir::Module module = inlined(R"((%x: float32[]) {
      %y = call %x {callee="test"}
      return %y }
    function test(%v: float32[]) -> (float32[]) {
      %limit = constant {value=float32[] [6]}
      %below = less %v, %limit
      %r = if %below () { %more = call %v {callee="step"} yield %more } () { yield %v }
      return %r }
    function step(%v: float32[]) -> (float32[]) {
      %one = constant {value=float32[] [1]}
      %next = add %v, %one
      %r = call %next {callee="test"}
      return %r })");
  EXPECT_EQ(module.functions.size(), 2);
}

TEST(Barriers, KeepEqualNodesApartUntilTheyAreRemoved) {
  const ir::Module module = small_module(R"((%x: float32[3]) {
    %a = exp %x
    %hidden = composite %x {tag="barrier"} (%v: float32[3]) { yield %v }
    %b = exp %hidden
    return %a, %b })");
  const ir::Module simplified = with_same_bits(module, simplify(inline_calls(module)));
  EXPECT_EQ(operations_in(simplified), "exp barrier exp");
  EXPECT_EQ(operations_in(with_same_bits(module, remove_barriers(simplified))), "exp exp");
}

TEST(FlattenTuples, NoTupleCrossesABranchALoopOrACall) {
  const ir::Module module = small_module(R"((%x: float32[3], %i: int64[], %flag: bool[]) {
      %inner = tuple %i
      %pair = tuple %x, %inner
      %chosen = if %flag () { yield %pair } () { %minus = neg %x
                                                 %other = tuple %minus, %inner yield %other }
      %last = scan %chosen {carries=1, length=3} (%p: (float32[3], (int64[]))) {
        %next = call %p {callee="step"}
        yield %next
      }
      %y = element %last {index=0}
      %rest = element %last {index=1}
      %j = element %rest {index=0}
      return %y, %j }
    function step(%p: (float32[3], (int64[]))) -> ((float32[3], (int64[]))) {
      %v = element %p {index=0}
      %rest = element %p {index=1}
      %w = tanh %v
      %r = tuple %w, %rest
      return %r })");
  const ir::Module flat = with_same_bits(module, simplify(flatten_tuples(module)));
  EXPECT_EQ(operations_in(flat), "if neg scan call tanh");
  EXPECT_EQ(operand_types(flat, "call"), "float32[3], int64[]");
}

}  // namespace
}  // namespace minitvm::optimize
