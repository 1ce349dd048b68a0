// The passes that make a function smaller: simplify, remove_dead_code and expand_powers.

#include <gtest/gtest.h>

#include <cmath>

#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/small_modules.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

std::string left_by_simplify(const std::string& main) {
  const ir::Module module = small_module(main);
  return operations_in(with_same_bits(module, simplify(module)));
}

/// The module computes `node` from %x and from %c, whose elements are all `number`.
std::string with_number(const std::string& number, const std::string& node) {
  return "(%x: float32[n]) { %number = constant {value=float32[] [" + number + "]}\n" +
         "%c = broadcast %number {shape=[n]}\n %y = " + node + "\n return %y }";
}

TEST(Simplify, RemovesMultiplicationAndDivisionByOne) {
  EXPECT_EQ(left_by_simplify(with_number("1", "mul %x, %c")), "");
  EXPECT_EQ(left_by_simplify(with_number("1", "mul %c, %x")), "");
  EXPECT_EQ(left_by_simplify(with_number("1", "div %x, %c")), "");
  EXPECT_EQ(left_by_simplify(with_number("1", "div %c, %x")), "div");
}

TEST(Simplify, KeepsWhatIsAnIdentityOnlyForOrdinaryNumbers) {
  EXPECT_EQ(left_by_simplify(with_number("0", "add %x, %c")), "add");  // -0 + 0 is 0
  EXPECT_EQ(left_by_simplify(with_number("0", "mul %x, %c")), "mul");  // infinity * 0 is NaN
  EXPECT_EQ(left_by_simplify(with_number("0", "sub %x, %x")), "sub");
  EXPECT_EQ(left_by_simplify(with_number("3", "div %x, %c")), "div");  // a third is rounded
}

TEST(Simplify, ComputesWithNumbers) {
  EXPECT_EQ(left_by_simplify(with_number("3", "mul %c, %c")), "");
  EXPECT_EQ(left_by_simplify(with_number("3.5", "cast %c {to=int8}")), "");
}

TEST(Simplify, MergesEqualNodesAndNoOthers) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[4, 4], %W: float32[4, 4]) {
    %a = mul %x, %W
    %b = mul %W, %x
    %rows = reduce %a {combiner=add, axes=[1]}
    %same_rows = reduce %b {combiner=add, axes=[1]}
    %columns = reduce %b {combiner=add, axes=[0]}
    return %rows, %same_rows, %columns })"),
            "mul reduce reduce");
}

TEST(Simplify, ReusesAValueOnlyWhereItIsInScope) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[3], %flag: bool[]) {
    %outer = neg %x
    %y = if %flag () { %again = neg %x
                       %inner = abs %again
                       yield %inner } () { yield %x }
    %after = abs %outer
    return %y, %after })"),
            "neg if abs abs");
}

TEST(Simplify, RemovesViewsThatChangeNothing) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[n, 6], %fill: float32[]) {
    %a = reshape %x {shape=[n, 2, 3]}
    %b = transpose %a {order=[1, 2, 0]}
    %c = transpose %b {order=[2, 0, 1]}
    %d = reshape %c {shape=[n, 6]}
    %e = slice %d {starts=[0, 0], sizes=[n, 6], steps=[1, 1]}
    %f = pad %e, %fill {low=[0, 0], high=[0, 0], dilations=[1, 1]}
    %g = concat %f {axis=0}
    %y = cast %g {to=float32}
    return %y })"),
            "");
}

TEST(Simplify, KeepsViewsThatKeepOnlyTheShape) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[3, 3], %fill: float32[]) {
    %turned = transpose %x {order=[1, 0]}
    %reversed = slice %turned {starts=[2, 0], sizes=[3, 3], steps=[-1, 1]}
    %shifted = pad %reversed, %fill {low=[1, 0], high=[-1, 0], dilations=[1, 1]}
    return %shifted })"),
            "transpose slice pad");
}

TEST(Simplify, ComposesTransposes) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[3, 3, 3]) {
    %a = transpose %x {order=[1, 0, 2]}
    %y = transpose %a {order=[0, 2, 1]}
    return %y })"),
            "transpose");
  EXPECT_EQ(left_by_simplify("(%x: float32[2, 1, 3]) { %y = transpose %x {order=[1, 0, 2]} "
                             "return %y }"),
            "reshape");
}

TEST(Simplify, TakesABranchThatIsKnown) {
  for (const auto& [flag, taken] : {std::pair{"true", "neg"}, std::pair{"false", "abs"}}) {
    EXPECT_EQ(left_by_simplify("(%x: float32[3], %flag: bool[] = [" + std::string(flag) + R"(]) {
      %y = if %flag () { %a = neg %x yield %a } () { %b = abs %x yield %b }
      return %y })"),
              taken);
  }
}

TEST(Simplify, ReplacesASizeThatIsReadByTheOneThatWasWritten) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[n]) {
    %size = dim_value {dim=2*n}
    read %size {symbol=m}
    %y = iota {extent=m}
    return %y })"),
            "iota");
}

TEST(Simplify, SeesThroughAPack) {
  EXPECT_EQ(left_by_simplify(R"((%x: float32[n]) {
    %record = pack %x
    %y = unpack %record : float32[n]
    %empty = is_null %record
    return %y, %empty })"),
            "");
}

TEST(Simplify, KeepsTheRequirementOfANodeThatItRemoves) {
  const ir::Module module = remove_dead_code(simplify(small_module(R"((%x: float32[n]) {
    %square = reshape %x {shape=[2, 2]}
    %y = reshape %square {shape=[n]}
    return %y })")));
  EXPECT_EQ(operations_in(module), "require");
  EXPECT_NO_THROW(ir::evaluate(module, {{"x", Tensor(DataType::Float32, {4})}}));
  EXPECT_THROW(ir::evaluate(module, {{"x", Tensor(DataType::Float32, {5})}}), Error);
}

ir::Module without_dead_code(const std::string& main) {
  const ir::Module module = small_module(main);
  return with_same_bits(module, remove_dead_code(module));
}

TEST(DeadCode, UnusedNodesAndFunctionsGoAndInputsStay) {
  const ir::Module module = without_dead_code(R"((%x: float32[3], %unused: float32[3]) {
      %a = exp %unused
      %b = call %a {callee="dead"}
      %y = call %x {callee="live"}
      return %y }
    function dead(%v: float32[3]) -> (float32[3]) { %r = sin %v return %r }
    function live(%v: float32[3]) -> (float32[3]) { %t = cos %v
                                                    %r = neg %v return %r })");
  EXPECT_EQ(operations_in(module), "call neg");
  EXPECT_EQ(module.functions.size(), 2);
  EXPECT_EQ(module.inputs.size(), 2);
}

TEST(DeadCode, ARequirementStaysWithTheSizeThatItReads) {
  const ir::Module module = without_dead_code(R"((%x: float32[3], %count: int64[]) {
    %twice = add %count, %count
    read %twice {symbol=m}
    read %count {symbol=unused}
    require {nonnegative=6 - m, message="too many"}
    return %x })");
  EXPECT_EQ(operations_in(module), "add read require");
  NamedTensors inputs = random_inputs(module);
  inputs.at("count") = Tensor::of<int64_t>({}, {4});
  EXPECT_ERROR(ir::evaluate(module, inputs), "too many");
}

TEST(DeadCode, ABranchLosesItsUnusedResults) {
  EXPECT_EQ(operations_in(without_dead_code(R"((%x: float32[3], %flag: bool[]) {
    %unused, %y = if %flag () { %a = exp %x
                                %b = neg %x yield %a, %b } () { %c = sin %x yield %c, %x }
    return %y })")),
            "if neg");
}

TEST(DeadCode, AScanLosesUnusedStacksAndSequencesButKeepsACarryThatFeedsAnother) {
  const ir::Module module = without_dead_code(R"((%x: float32[3], %xs: float32[4, 3]) {
    %y, %feeder, %stack = scan %x, %x, %xs {carries=2, length=4}
        (%total: float32[3], %term: float32[3], %row: float32[3]) {
      %next_total = add %total, %term
      %next_term = tanh %term
      %shown = exp %row
      yield %next_total, %next_term, %shown
    }
    return %y })");
  EXPECT_EQ(operations_in(module), "scan add tanh");
  EXPECT_EQ(operand_types(module, "scan"), "float32[3], float32[3]");
}

TEST(ExpandPowers, SmallExponentsNeedNoPowAndAgreeWithItAtTheEdges) {
  const NamedTensors edges{
      {"x", Tensor::of<float>({8}, {-INFINITY, -1.5, -0.0, 0, 0.25, 3, INFINITY, NAN})}};
  for (const std::string exponent : {"0", "1", "2", "3", "4", "-1", "-6", "0.5", "2.5", "-1.5"}) {
    SCOPED_TRACE(exponent);
    const ir::Module before = small_module(with_number(exponent, "pow %x, %c"));
    const ir::Module after = with_close_results(before, expand_powers(before));
    EXPECT_THAT(operations_in(after), testing::Not(testing::HasSubstr("pow")));
    EXPECT_TRUE(close(ir::evaluate(before, edges), ir::evaluate(after, edges)));
  }
}

TEST(ExpandPowers, EachElementMayHaveItsOwnExponent) {
  const ir::Module module =
      small_module("(%x: float32[2], %e: float32[2] = [2, 3]) { %y = pow %x, %e return %y }");
  EXPECT_THAT(operations_in(with_close_results(module, expand_powers(module))),
              testing::Not(testing::HasSubstr("pow")));
}

TEST(ExpandPowers, OtherPowersStay) {
  for (const std::string& main :
       {with_number("2.25", "pow %x, %c"), with_number("2", "pow %c, %x"),
        std::string("(%x: float32[2], %e: float32[2] = [2, 0.3]) { %y = pow %x, %e return %y }")}) {
    const ir::Module module = small_module(main);
    EXPECT_THAT(operations_in(with_close_results(module, expand_powers(module))),
                testing::HasSubstr("pow"));
  }
}

}  // namespace
}  // namespace minitvm::optimize
