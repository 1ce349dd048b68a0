// These tests see lifetimes from outside: a value that is freed too early spoils the results, and
// one that is kept too long shows in the size of the workspace.

#include <gtest/gtest.h>

#include "lower/lowering.h"

namespace minitvm::lower {
namespace {

/// Each tensor here is a float32[32, 32]. A running sum is always stored, and needs no scratch.
constexpr int64_t kTensorBytes = 32 * 32 * 4;

int64_t checked_workspace(const std::string& nodes) {
  const ir::Module module = small_module("(%x: float32[32, 32], %flag: bool[]) {" + nodes + "}");
  expect_right_when_lowered(module);
  return lower_for_avx2(module).program.workspace_bytes;
}

/// The nodes that make %5 from %1.
constexpr const char* kFourMoreSums = R"(
  %2 = cumsum %1 {axis=1}
  %3 = cumsum %2 {axis=0}
  %4 = cumsum %3 {axis=1}
  %5 = cumsum %4 {axis=0}
)";

TEST(Lifetimes, InputsAndOutputsLieInTheCallersMemory) {
  EXPECT_EQ(checked_workspace(R"(
    %a = cumsum %x {axis=0}
    %b = cumsum %a {axis=1}
    %flat = reshape %b {shape=[1024]}
    return %a, %flat)"),
            0);
}

TEST(Lifetimes, AValueIsFreedAtItsLastUse) {
  EXPECT_LE(checked_workspace(std::string("%1 = cumsum %x {axis=0}") + kFourMoreSums + "return %5"),
            2 * kTensorBytes);
}

TEST(Lifetimes, AValueLivesUntilTheKernelThatReadsItThroughViews) {
  EXPECT_LE(checked_workspace(std::string(R"(
    %1 = cumsum %x {axis=0}
    %cube = reshape %1 {shape=[32, 4, 8]}
    %turned = transpose %cube {order=[1, 2, 0]}
    %skip = reshape %turned {shape=[32, 32]})") +
                              kFourMoreSums + "%y = add %5, %skip return %y"),
            3 * kTensorBytes);
}

TEST(Lifetimes, AValueFromOutsideALoopOutlivesEveryStep) {
  EXPECT_LE(checked_workspace(R"(
    %outer = cumsum %x {axis=0}
    %y = scan %x {carries=1, length=3} (%h: float32[32, 32]) {
      %sum = add %h, %outer
      %a = cumsum %sum {axis=1}
      %b = cumsum %a {axis=0}
      %next = cumsum %b {axis=1}
      yield %next
    }
    return %y)"),
            3 * kTensorBytes);
}

TEST(Lifetimes, TheTwoSidesOfABranchShareTheirMemory) {
  EXPECT_LE(checked_workspace(R"(
    %y = if %flag () { %a = cumsum %x {axis=0}
                       %b = cumsum %a {axis=1} yield %b
                } () { %c = cumsum %x {axis=1}
                       %d = cumsum %c {axis=1} yield %d }
    return %y)"),
            kTensorBytes);
}

TEST(Lifetimes, AnUpdateLeavesTheOldValueToItsLaterReaders) {
  expect_right_when_lowered(small_module(R"((%x: float32[8, 4], %row: float32[1, 4]) {
    %old = cumsum %x {axis=0}
    %new = update_slice %old, %row {starts=[2, 0]}
    %newer = update_slice %x, %row {starts=[3, 0]}
    %change = sub %new, %old
    %y = add %change, %newer
    %z = sub %y, %x
    return %z })"));
}

}  // namespace
}  // namespace minitvm::lower
