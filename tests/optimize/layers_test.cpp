// The passes that prepare a network's layers: fold_constants, fold_scales and choose_layout.

#include <gmock/gmock.h>

#include "graph/reference/evaluate.h"
#include "support/small_modules.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

/// The evaluator stands in for the compiler, which the pipeline would use.
ir::Module fold_by_evaluating(const ir::Module& module) {
  return fold_constants(module, [](const ir::Module& part, const std::vector<Tensor>& inputs) {
    NamedTensors named;
    for (size_t i = 0; i < inputs.size(); ++i) named.emplace(part.inputs[i].name, inputs[i]);
    return ir::evaluate(part, named);
  });
}

std::string left_by_folding(const std::string& main) {
  const ir::Module module = small_module(main);
  return operations_in(with_same_bits(module, fold_by_evaluating(module)));
}

TEST(FoldConstants, WhatConstantsDecideIsComputedEvenInsideALoop) {
  EXPECT_EQ(left_by_folding(R"((%x: float32[2, 3], %W: float32[3, 3]) {
    %turned = transpose %W {order=[1, 0]}
    %y = scan %x {carries=1, length=2} (%h: float32[2, 3]) {
      %bounded = tanh %turned
      %next = contract %h, %bounded
      yield %next
    }
    %total = reduce %turned {combiner=add, axes=[0]}
    return %y, %total })"),
            "scan contract");
}

TEST(FoldConstants, WhatDependsOnASizeStays) {
  EXPECT_EQ(left_by_folding(R"((%x: float32[n], %W: float32[3]) {
    %small = neg %W
    %rows = broadcast %small {shape=[n, 3]}
    %y = abs %rows
    return %y })"),
            "abs");
}

TEST(FoldConstants, NothingIsStoredLargerThanItWas) {
  EXPECT_EQ(left_by_folding(R"((%A: float32[1024, 1], %B: float32[1, 300]) {
    %minus = neg %A
    %y = contract %minus, %B
    return %y })"),
            "contract");
  EXPECT_EQ(left_by_folding(R"((%W: float16[4, 8]) {
    %turned = transpose %W {order=[1, 0]}
    %y = cast %turned {to=float32}
    return %y })"),
            "cast");
}

TEST(FoldConstants, NothingIsCompiledIfThereIsNothingToFold) {
  const auto run = [](const ir::Module& /*part*/, const std::vector<Tensor>& inputs) {
    ADD_FAILURE() << "the runner was called";
    return inputs;
  };
  fold_constants(small_module("(%x: float32[3], %W: float32[3]) { %y = add %x, %W return %y }"),
                 run);
}

std::string left_by_fold_scales(const std::string& main) {
  const ir::Module module = small_module(main);
  return operations_in(with_close_results(module, fold_by_evaluating(fold_scales(module))));
}

/// `scale` declares %S or %s. The product is square, so a scale by rows would fit the columns too.
std::string scaled_product(const std::string& scale, const std::string& results = "%y") {
  return "(%x: float32[4, 3], %W: float32[3, 4], " + scale + ") {\n %product = contract %x, %W\n" +
         "%scales = broadcast " + scale.substr(0, 2) + " {shape=[4, 4]}\n" +
         "%y = mul %product, %scales\n return " + results + " }";
}

TEST(FoldScales, ABiasAndABatchNormBecomeOneBias) {
  EXPECT_EQ(left_by_fold_scales(R"((%x: float32[1, 5, 4], %W: float32[3, 2, 6], %B: float32[6],
                                    %Scale: float32[6], %Shift: float32[6]) {
    %sums = conv %x, %W {strides=[1], dilations=[1], input_dilations=[1], low=[1], high=[1],
                         groups=2}
    %biases = broadcast %B {shape=[1, 5, 6]}
    %scales = broadcast %Scale {shape=[1, 5, 6]}
    %shifts = broadcast %Shift {shape=[1, 5, 6]}
    %biased = add %sums, %biases
    %scaled = mul %biased, %scales
    %y = add %scaled, %shifts
    return %y })"),
            "conv add");
}

TEST(FoldScales, OnlyAFiniteConstantForEachColumnIsFolded) {
  EXPECT_EQ(left_by_fold_scales(scaled_product("%S: float32[4]")), "contract");
  EXPECT_EQ(left_by_fold_scales(scaled_product("%S: float32[4, 1]")), "contract mul");
  EXPECT_EQ(left_by_fold_scales(scaled_product("%s: float32[4]")), "contract mul");
  EXPECT_EQ(left_by_fold_scales(scaled_product("%s: float32[4] = [1, 2, inf, 3]")), "contract mul");
}

TEST(FoldScales, AProductWithAnotherUserIsNotDoneTwice) {
  EXPECT_EQ(left_by_fold_scales(scaled_product("%S: float32[4]", "%y, %product")), "contract mul");
}

TEST(FoldScales, TheLastAxisOfAProductWithAVectorHoldsRows) {
  EXPECT_EQ(left_by_fold_scales(R"((%x: float32[4, 4], %W: float32[4], %S: float32[4]) {
    %product = contract %x, %W
    %y = mul %product, %S
    return %y })"),
            "contract mul");
}

/// `middle` makes %b from %a. Both are channels-first, and lie between two convolutions.
std::string left_between_convolutions(const std::string& middle) {
  const std::string plain =
      " {strides=[1], dilations=[1], input_dilations=[1], low=[0], high=[0]}\n";
  const ir::Module module = small_module(
      "(%x: float32[2, 6, 3], %V: float32[1, 3, 4], %W: float32[1, 4, 5], "
      "%fill: float32[]) {\n %first = conv %x, %V" +
      plain + "%a = transpose %first {order=[0, 2, 1]}\n" + middle +
      "\n %last = transpose %b {order=[0, 2, 1]}\n %y = conv %last, %W" + plain + "return %y }");
  return operations_in(with_same_bits(module, simplify(choose_layout(module))));
}

TEST(ChooseLayout, TransposesBetweenConvolutionsCancel) {
  EXPECT_EQ(left_between_convolutions("%t = tanh %a\n %b = add %t, %a"), "conv tanh add conv");
  EXPECT_EQ(left_between_convolutions(R"(
    %half = slice %a {starts=[0, 1, 0], sizes=[2, 2, 6], steps=[1, 1, 1]}
    %both = concat %half, %half {axis=1}
    %b = pad %both, %fill {low=[0, 0, 1], high=[0, 0, 2], dilations=[1, 1, 1]})"),
            "conv slice concat pad conv");
}

TEST(ChooseLayout, PoolingStaysChannelsLast) {
  EXPECT_EQ(left_between_convolutions(R"(
    %windows = window %a {axes=[2], sizes=[2], strides=[2], dilations=[1]}
    %b = reduce %windows {combiner=max, axes=[3]})"),
            "conv window transpose reduce conv");
  EXPECT_EQ(left_between_convolutions(R"(
    %sums = reduce %a {combiner=add, axes=[2]}
    %column = reshape %sums {shape=[2, 4, 1]}
    %gate = broadcast %column {shape=[2, 4, 6]}
    %b = mul %a, %gate)"),
            "conv reduce reshape mul conv");
}

TEST(ChooseLayout, AReshapeThatMixesChannelsWithPixelsStopsTheTranspose) {
  EXPECT_EQ(left_between_convolutions("%t = tanh %a\n %b = reshape %t {shape=[3, 4, 4]}"),
            "conv tanh transpose reshape transpose conv");
}

TEST(ChooseLayout, ATransposeThatFollowsNoConvolutionStays) {
  const ir::Module module = small_module(R"((%x: float32[2, 3, 4]) {
    %turned = transpose %x {order=[0, 2, 1]}
    %y = tanh %turned
    return %y })");
  EXPECT_EQ(operations_in(with_same_bits(module, choose_layout(module))), "transpose tanh");
}

}  // namespace
}  // namespace minitvm::optimize
