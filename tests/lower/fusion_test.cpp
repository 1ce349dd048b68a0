#include <gmock/gmock.h>

#include <algorithm>

#include "lower/lowering.h"
#include "support/base/containers.h"

namespace minitvm::lower {
namespace {

using testing::ElementsAre;

void name_nodes_by_operation(ir::Region& region) {
  for (ir::Node& node : region.nodes) {
    const bool is_free = node.is<ir::Constant, ir::Broadcast, ir::Reshape, ir::Transpose>();
    node.source = is_free ? "" : ir::name_of(node.op);
    for (ir::Region& inner : node.regions) name_nodes_by_operation(inner);
  }
}

/// For each kernel that is launched, the operations that it computes, in alphabetical order.
std::vector<std::string> fused_groups(const std::string& main) {
  ir::Module module = small_module(main);
  expect_right_when_lowered(module);
  name_nodes_by_operation(module.functions[0].body);
  return map_each(lower_for_avx2(module).program.sites, [](host::Site site) {
    std::ranges::sort(site.sources);
    return join(site.sources, " ");
  });
}

TEST(Fusion, ElementwiseWorkAndViewsAreOneKernel) {
  EXPECT_THAT(fused_groups(R"((%x: float32[n, 6], %z: float32[6, n]) {
    %a = tanh %x
    %b = transpose %z {order=[1, 0]}
    %c = mul %a, %b
    %d = add %c, %a
    %y = slice %d {starts=[0, 1], sizes=[n, 2], steps=[1, 2]}
    return %y })"),
              ElementsAre("add mul slice tanh"));
}

TEST(Fusion, AnElementwiseKernelAlsoWritesTheResultsThatItReads) {
  const auto groups = [](const std::string& last) {
    return fused_groups(R"((%w: float32[n, n], %m: float32[n, n], %g: float32[n, n]) {
      %first = add %m, %g
      %second = mul %g, %g
      %step = div %first, %second
      %turned = transpose %step {order=[1, 0]}
      %new = sub %w, )" +
                        last + "\n return %new, %first, %second }");
  };
  EXPECT_THAT(groups("%step"), ElementsAre("add div mul sub"));
  EXPECT_THAT(groups("%turned"), ElementsAre("add", "mul", "div sub"));
}

TEST(Fusion, CostlyWorkIsNotRepeatedButAViewIs) {
  const auto with_two_users = [](const std::string& node) {
    return fused_groups("(%x: float32[8, 8], %z: float32[4, 8]) {\n %shared = " + node + R"(
      %a = reduce %shared {combiner=max, axes=[1]}
      %b = contract %z, %shared
      return %a, %b })");
  };
  EXPECT_THAT(with_two_users("tanh %x"), ElementsAre("tanh", "reduce", "contract"));
  EXPECT_THAT(with_two_users("transpose %x {order=[1, 0]}"), ElementsAre("reduce", "contract"));
}

TEST(Fusion, AProductTakesTheWorkAfterItButNotTheWorkBefore) {
  EXPECT_THAT(fused_groups(R"((%x: float32[n, 16], %W: float32[16, 24], %skip: float32[n, 24]) {
    %rows = erf %x
    %product = contract %rows, %W
    %sum = add %product, %skip
    %active = tanh %sum
    %y = mul %sum, %active
    return %y })"),
              ElementsAre("erf", "add contract mul tanh"));
}

TEST(Fusion, AKernelHasOneProductWithAnEpilogue) {
  EXPECT_THAT(fused_groups(R"((%x: float32[8, 16], %V: float32[16, 24], %W: float32[16, 24]) {
    %gate = contract %x, %V
    %up = contract %x, %W
    %y = mul %gate, %up
    return %y })"),
              ElementsAre("contract", "contract mul"));
}

TEST(Fusion, AnEpilogueStaysWithItsProductWhenAReductionFollows) {
  EXPECT_THAT(fused_groups(R"((%x: float32[8, 16], %W: float32[16, 24]) {
    %product = contract %x, %W
    %active = tanh %product
    %y = reduce %active {combiner=max, axes=[1]}
    return %y })"),
              ElementsAre("contract tanh", "reduce"));
}

TEST(Fusion, ReductionsAlongRowsShareAKernelWithTheWorkAroundThem) {
  EXPECT_THAT(fused_groups(R"((%x: float32[n, 40]) {
    %powers = exp %x
    %sums = reduce %powers {combiner=add, axes=[1]}
    %column = reshape %sums {shape=[n, 1]}
    %divisors = broadcast %column {shape=[n, 40]}
    %y = div %powers, %divisors
    return %y })"),
              ElementsAre("div exp reduce"));
}

TEST(Fusion, TwoProductsAreOneKernelUnlessTheScoresAreWantedToo) {
  const std::string attention = R"(
    (%q: float32[2, 32, 8], %k: float32[2, 8, 24], %v: float32[2, 24, 8]) {
      %scores = contract %q, %k {batch=1}
      %weights = tanh %scores
      %y = contract %weights, %v {batch=1}
      return %y)";
  EXPECT_THAT(fused_groups(attention + "}"), ElementsAre("contract tanh"));
  EXPECT_THAT(fused_groups(attention + ", %weights }"), ElementsAre("contract tanh", "contract"));
}

TEST(Fusion, WorkIsNotMovedIntoALoop) {
  EXPECT_THAT(fused_groups(R"((%x: float32[8], %z: float32[8]) {
    %once = tanh %z
    %y = scan %x {carries=1, length=3} (%h: float32[8]) { %next = add %h, %once yield %next }
    return %y })"),
              ElementsAre("tanh", "add"));
}

TEST(Fusion, AReshapeIsNoKernel) {
  EXPECT_THAT(fused_groups(R"((%x: float32[n, 6], %W: float32[3, 8]) {
    %rows = reshape %x {shape=[2*n, 3]}
    %product = contract %rows, %W
    %y = reshape %product {shape=[n, 16]}
    return %y })"),
              ElementsAre("contract"));
}

TEST(Fusion, ALongChainIsCutIntoAFewKernels) {
  std::string main = "(%0: float32[8]) {\n";
  for (int i = 0; i < 1000; ++i) {
    main += "%" + std::to_string(i + 1) + " = neg %" + std::to_string(i) + "\n";
  }
  EXPECT_THAT(fused_groups(main + "return %1000 }").size(),
              testing::AllOf(testing::Gt(1), testing::Lt(50)));
}

}  // namespace
}  // namespace minitvm::lower
