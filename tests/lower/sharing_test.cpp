// A program holds each kernel and each weight once.

#include <gtest/gtest.h>

#include "backend/lower/arena.h"
#include "lower/lowering.h"

namespace minitvm::lower {
namespace {

Lowered checked_lowering(const std::string& main) {
  const ir::Module module = small_module(main);
  expect_right_when_lowered(module);
  return lower_for_avx2(module);
}

/// A float32[48, 48], which fills whole panels and whole cache lines.
constexpr int64_t kMatrixBytes = 48 * 48 * 4;

TEST(Sharing, EqualLayersShareTheirCodeAndKeepTheirOwnWeights) {
  const Lowered lowered = checked_lowering(
      R"((%x: float32[n, 48], %U: float32[48, 48], %V: float32[48, 48], %W: float32[48, 48]) {
    %a = contract %x, %U
    %b = contract %a, %V
    %y = contract %b, %W
    return %a, %b, %y })");
  EXPECT_EQ(lowered.program.sites.size(), 3);
  EXPECT_EQ(lowered.kernels.size(), 1);
  EXPECT_EQ(lowered.program.nests.size(), 1);
  // The library has the packed weights, and not the plain ones as well.
  EXPECT_EQ(lowered.weights.bytes, 3 * kMatrixBytes);
}

TEST(Sharing, AKernelServesSizesOfAnyName) {
  const Lowered lowered = checked_lowering(R"((%x: float32[m], %z: float32[n]) {
    %a = tanh %x
    %b = tanh %z
    return %a, %b })");
  EXPECT_EQ(lowered.kernels.size(), 1);
}

TEST(Sharing, KernelsThatDifferInANumberAShapeOrATypeAreNotShared) {
  const auto kernels_for = [](const std::string& first, const std::string& second) {
    return checked_lowering("(%x: " + first + ", %z: " + second + R"() {
      %a = neg %x
      %b = neg %z
      return %a, %b })")
        .kernels.size();
  };
  EXPECT_EQ(kernels_for("float32[8]", "float32[8]"), 1);
  EXPECT_EQ(kernels_for("float32[8]", "float32[9]"), 2);
  EXPECT_EQ(kernels_for("float32[8]", "int32[8]"), 2);
  const Lowered zeros = checked_lowering(
      R"((%x: float32[], %zero: float32[] = [0], %minus_zero: float32[] = [-0]) {
    %a = div %x, %zero
    %b = div %x, %minus_zero
    return %a, %b })");
  EXPECT_EQ(zeros.kernels.size(), 2);
}

TEST(Weights, AWeightThatTwoLayersUseIsPackedOnce) {
  const Lowered lowered = checked_lowering(R"((%x: float32[n, 48], %W: float32[48, 48]) {
    %a = contract %x, %W
    %y = contract %a, %W
    return %a, %y })");
  EXPECT_EQ(lowered.weights.bytes, kMatrixBytes);
}

TEST(Weights, OneThatIsReadBothPlainAndPackedIsRightBothWays) {
  const Lowered lowered = checked_lowering(R"((%tokens: int64[n], %Table: float32[48, 48]) {
    %rows = gather %Table, %tokens
    %y = contract %rows, %Table
    return %y })");
  EXPECT_LE(lowered.weights.bytes, 2 * kMatrixBytes);
}

TEST(Weights, ANarrowWeightStaysNarrow) {
  const Lowered lowered = checked_lowering(R"((%x: float32[n, 48], %W: bfloat16[48, 48]) {
    %y = contract %x, %W
    return %y })");
  EXPECT_EQ(lowered.weights.bytes, kMatrixBytes / 2);
}

TEST(Weights, EachIsAlignedAndANumberTakesNoRoom) {
  const Lowered lowered = checked_lowering(
      R"((%x: float32[3], %A: float32[3], %B: float32[3], %Number: float32[]) {
    %numbers = broadcast %Number {shape=[3]}
    %a = mul %x, %A
    %b = add %a, %B
    %c = mul %b, %A
    %y = add %c, %numbers
    return %y })");
  EXPECT_EQ(lowered.program.weight_offsets, (Ints{0, kAlignment}));
}

}  // namespace
}  // namespace minitvm::lower
