// The passes for 16-bit floats and for bytes: insert_overflow_checks, place_widening and
// use_integers.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/base/machine.h"
#include "support/small_modules.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

TEST(OverflowChecks, OnlyRoundingsInsideTheCompositeAreChecked) {
  const ir::Module module = small_module(R"((%x: float32[4]) {
    %checked = composite %x {tag="overflow_checked"} (%v: float32[4]) {
      %wide = exp %v
      %narrow = cast %wide {to=float16}
      yield %narrow
    }
    %y = mul %checked, %checked
    return %y })");
  const ir::Module after = with_same_bits(module, simplify(insert_overflow_checks(module)));
  EXPECT_EQ(operations_in(after), "exp check_float16 cast mul");
}

TEST(OverflowChecks, ArithmeticOnFloat16IsCheckedBeforeItIsRounded) {
  const ir::Module module = small_module(R"((%x: float16[4]) {
    %y = composite %x {tag="overflow_checked"} (%v: float16[4]) { %r = mul %v, %v yield %r }
    return %y })");
  const ir::Module after = with_same_bits(module, simplify(insert_overflow_checks(module)));
  EXPECT_EQ(operations_in(after), "cast mul check_float16 cast");
  EXPECT_EQ(operand_types(after, "check_float16"), "float32[4]");
}

ir::Module with_widening_placed(const std::string& main, const Target& target = "x86-64-v3") {
  const ir::Module module = small_module(main);
  return with_same_bits(module, place_widening(module, machine_of(target)));
}

TEST(PlaceWidening, ElementsAreMovedWhileTheyAreNarrow) {
  EXPECT_EQ(operations_in(with_widening_placed(R"((%Table: bfloat16[4, 6], %rows: int64[3]) {
    %wide = cast %Table {to=float32}
    %picked = gather %wide, %rows
    %y = transpose %picked {order=[1, 0]}
    return %y })")),
            "gather transpose cast");
}

TEST(PlaceWidening, AWideningThatIsUndoneGoesAndARoundingStays) {
  const auto there_and_back = [](const char* from, const char* to) {
    return operations_in(with_widening_placed(fmt::format(
        "(%x: {0}[9]) {{ %a = cast %x {{to={1}}} %y = cast %a {{to={0}}} return %y }}", from, to)));
  };
  EXPECT_EQ(there_and_back("float16", "float32"), "");
  EXPECT_EQ(there_and_back("float32", "float16"), "cast cast");
  EXPECT_EQ(there_and_back("float16", "bfloat16"), "cast cast");
}

TEST(PlaceWidening, AProductReadsItsWeightsNarrow) {
  const std::string main = R"((%x: float16[4, 8], %W: float16[8, 3]) {
    %rows = cast %x {to=float32}
    %weights = cast %W {to=float32}
    %y = contract %rows, %weights
    return %y })";
  EXPECT_EQ(operand_types(with_widening_placed(main), "contract"), "float32[4, 8], float16[8, 3]");
  EXPECT_EQ(operand_types(with_widening_placed(main, "cuda"), "contract"),
            "float16[4, 8], float16[8, 3]");
}

TEST(PlaceWidening, OnlyACheckThatCannotFailIsRemoved) {
  const auto checking = [](const std::string& node) {
    return operations_in(
        with_widening_placed("(%x: float16[4]) { %a = cast %x {to=float32}\n%b = " + node +
                             "\n %y = check_float16 %b return %y }"));
  };
  EXPECT_EQ(checking("tanh %a"), "cast tanh");
  EXPECT_EQ(checking("max %a, %a"), "cast max");
  EXPECT_EQ(checking("add %a, %a"), "cast add check_float16");
  EXPECT_EQ(checking("exp %a"), "cast exp check_float16");
}

/// The composite that makes %NAME_real from the bytes %NAME and the scale %NAME_scale.
std::string dequantized(const std::string& name, const char* dtype, const char* shape, int zero,
                        const char* scale_shape = "") {
  return fmt::format(R"(
    %{0}_zero = constant {{value={1}[] [{3}]}}
    %{0}_real = composite %{0}, %{0}_scale, %{0}_zero {{tag="dequantize"}}
        (%{0}_q: {1}[{2}], %{0}_s: float32[{4}], %{0}_z: {1}[]) {{
      %{0}_float = cast %{0}_q {{to=float32}}
      %{0}_origin = cast %{0}_z {{to=float32}}
      %{0}_origins = broadcast %{0}_origin {{shape=[{2}]}}
      %{0}_scales = broadcast %{0}_s {{shape=[{2}]}}
      %{0}_steps = sub %{0}_float, %{0}_origins
      %{0}_result = mul %{0}_steps, %{0}_scales
      yield %{0}_result
    }}
    )",
                     name, dtype, shape, zero, scale_shape);
}

ir::Module with_integers(const std::string& main) {
  const ir::Module module = small_module(main);
  return with_close_results(module, use_integers(inline_calls(module), machine_of(Target())));
}

std::string quantized_product(const char* depth, int weight_zero, const char* scale_shape) {
  const std::string rows = fmt::format("2, {}", depth);
  const std::string weights = fmt::format("{}, 3", depth);
  return fmt::format("(%x: uint8[{}], %x_scale: float32[], %W: int8[{}], %W_scale: float32[{}]) {{",
                     rows, weights, scale_shape) +
         dequantized("x", "uint8", rows.c_str(), 7) +
         dequantized("W", "int8", weights.c_str(), weight_zero, scale_shape) +
         "%y = contract %x_real, %W_real return %y }";
}

TEST(UseIntegers, AProductOfDequantizedValuesMultipliesBytes) {
  for (const int weight_zero : {0, -5}) {
    for (const char* scale_shape : {"", "3"}) {
      const ir::Module module = with_integers(quantized_product("8", weight_zero, scale_shape));
      EXPECT_EQ(operand_types(module, "contract"), "uint8[2, 8], int8[8, 3]");
      EXPECT_THAT(operations_in(module), testing::Not(testing::HasSubstr("dequantize")));
    }
  }
}

TEST(UseIntegers, AScaleThatVariesAlongTheSumRulesOutASumOfIntegers) {
  EXPECT_THAT(operand_types(with_integers(quantized_product("8", 0, "8, 1")), "contract"),
              testing::StartsWith("float32[2, 8]"));
}

TEST(UseIntegers, ASumThatCouldOverflowStaysInFloats) {
  const ir::Module module =
      use_integers(small_module(quantized_product("100000", 0, "")), machine_of(Target()));
  EXPECT_THAT(operand_types(module, "contract"), testing::StartsWith("float32[2, 100000]"));
}

TEST(UseIntegers, AConvolutionIsPaddedWithTheZeroPoint) {
  const ir::Module module = with_integers(
      "(%x: uint8[1, 6, 8], %x_scale: float32[], %W: int8[3, 8, 2], %W_scale: float32[2]) {" +
      dequantized("x", "uint8", "1, 6, 8", 100) + dequantized("W", "int8", "3, 8, 2", 0, "2") +
      R"(%y = conv %x_real, %W_real {strides=[1], dilations=[1], input_dilations=[1], low=[1],
                                     high=[1]}
         return %y })");
  EXPECT_THAT(operand_types(module, "conv"), testing::MatchesRegex("uint8.*, int8.*"));
}

TEST(UseIntegers, IntegersFollowTheirValuesThroughViewsButNotThroughArithmetic) {
  const auto left_factor = [](const std::string& node) {
    const ir::Module module = with_integers(
        "(%x: uint8[4, 4], %x_scale: float32[], %W: int8[4, 3], %W_scale: float32[]) {" +
        dequantized("x", "uint8", "4, 4", 7) + dequantized("W", "int8", "4, 3", 0) +
        "%rows = " + node + "\n %y = contract %rows, %W_real return %y }");
    return operand_types(module, "contract");
  };
  EXPECT_THAT(left_factor("transpose %x_real {order=[1, 0]}"), testing::StartsWith("uint8"));
  EXPECT_THAT(left_factor("abs %x_real"), testing::StartsWith("float32"));
}

}  // namespace
}  // namespace minitvm::optimize
