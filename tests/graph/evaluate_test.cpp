// Control flow, records, sizes and inputs.

#include "graph/reference/evaluate.h"

#include "graph/text/text.h"
#include "support/compare.h"
#include "support/errors.h"

namespace minitvm::ir {
namespace {

using Tensors = std::vector<Tensor>;

Tensor number(int64_t value) { return Tensor::of<int64_t>({}, {value}); }
Tensor row(const Ints& values) { return Tensor::of({std::ssize(values)}, values); }

Tensors run(const std::string& functions, const std::map<std::string, Tensor>& inputs) {
  return evaluate(parse("minitvm 1\n" + functions), inputs);
}

TEST(Evaluate, ChecksItsInputs) {
  const std::string text =
      R"(function main(%a: int64[n in [1, 4]], %b: int64[n + 1], %w: int64[] = [7]) {
    return %w })";
  const Tensor one = row({1});
  const Tensor two = row({1, 2});
  EXPECT_EQ(run(text, {{"a", one}, {"b", two}}), Tensors{number(7)});
  EXPECT_EQ(run(text, {{"a", one}, {"b", two}, {"w", number(8)}}), Tensors{number(8)});
  EXPECT_ERROR(run(text, {{"a", one}}), "the input 'b' is missing");
  EXPECT_ERROR(run(text, {{"c", one}}), "no input 'c'; it takes 'a', 'b'");
  EXPECT_ERROR(run(text, {{"a", Tensor()}, {"b", two}}), "'a' is float32[0], not int64[n]");
  EXPECT_ERROR(run(text, {{"a", two}, {"b", two}}),
               "'b' is int64[2], not int64[n + 1], which is int64[3] here");
  EXPECT_ERROR(run(text, {{"a", row({})}, {"b", one}}), "'n' is 0, outside its range of 1 to 4");
}

TEST(Evaluate, BroadcastsAtRunTimeOrNamesTheNodeThatCannot) {
  const std::string text = R"(function main(%x: int64[n]) {
    %y = broadcast %x {shape=[3]} from "spread"
    return %y })";
  EXPECT_EQ(run(text, {{"x", row({5})}}), Tensors{row({5, 5, 5})});
  EXPECT_EQ(run(text, {{"x", row({5, 6, 7})}}), Tensors{row({5, 6, 7})});
  EXPECT_ERROR(run(text, {{"x", row({5, 6})}}), "spread: cannot broadcast [2] to [3]");
}

TEST(Evaluate, ReadClampsAndItsSymbolOutlivesAComposite) {
  const std::string text = R"(function main(%x: int64[]) {
    composite %x (%p: int64[]) { read %p {symbol=k in [1, 3]} yield }
    %y = iota {extent=k}
    return %y })";
  EXPECT_EQ(run(text, {{"x", number(-5)}}), Tensors{row({0})});
  EXPECT_EQ(run(text, {{"x", number(9)}}), Tensors{row({0, 1, 2})});
}

TEST(Evaluate, BranchesMayDifferInShape) {
  const std::string text = R"(function main(%c: bool[], %x: int64[n]) {
    %y = if %c () { yield %x } () { %twice = concat %x, %x yield %twice } : int64[m]
    %size = dim_value {dim=m}
    return %y, %size })";
  EXPECT_EQ(run(text, {{"c", Tensor::of<bool>({}, {true})}, {"x", row({4})}}),
            (Tensors{row({4}), number(1)}));
  EXPECT_EQ(run(text, {{"c", Tensor::of<bool>({}, {false})}, {"x", row({4})}}),
            (Tensors{row({4, 4}), number(2)}));
}

TEST(Evaluate, AReverseScanKeepsSlicesInPlaceAndMayGrowItsCarry) {
  const std::string text = R"(function main(%x: int64[n]) {
    %empty = iota {extent=0}
    %seen, %counts = scan %empty, %x {carries=1, length=n, reverse=true} (%list: int64[k], %s: int64[]) {
      %item = reshape %s {shape=[1]}
      %longer = concat %list, %item
      %count = dim_value {dim=k}
      yield %longer, %count
    }
    return %seen, %counts })";
  EXPECT_EQ(run(text, {{"x", row({7, 8, 9})}}), (Tensors{row({9, 8, 7}), row({2, 1, 0})}));
  EXPECT_EQ(run(text, {{"x", row({})}}), (Tensors{row({}), row({})}));
}

TEST(Evaluate, RecursesUntilTheStackEnds) {
  const std::string text = R"(
    function main(%n: int64[]) { %sum = call %n {callee=triangle} return %sum }
    function triangle(%n: int64[]) -> (int64[]) {
      %one = constant {value=int64[] [1]}
      %done = equal %n, %one
      %sum = if %done () { yield %one } () {
        %less = sub %n, %one
        %rest = call %less {callee=triangle}
        %sum = add %rest, %n
        yield %sum
      }
      return %sum })";
  EXPECT_EQ(run(text, {{"n", number(100)}}), Tensors{number(5050)});
  EXPECT_ERROR(run(text, {{"n", number(0)}}), "the recursion in 'triangle' is too deep");
}

TEST(Evaluate, ACallChecksTheRangesOfItsCallee) {
  const std::string text = R"(
    function main(%x: int64[n]) { %y = call %x {callee=f} from "use" return %y }
    function f(%x: int64[k in [1, 9]]) -> (int64[k]) { return %x })";
  EXPECT_ERROR(run(text, {{"x", row({})}}), "use: an extent of 0 is outside the range of 1 to 9");
}

TEST(Evaluate, UnpackChecksTypesAndGivesZerosForNull) {
  const auto unpacked = [](const std::string& fields, const std::string& types) {
    return run("function main(%x: int64[n]) { %t = tuple %x\n %p = pack " + fields +
                   "\n %a, %b = unpack %p : " + types + " from \"open\" return %a, %b }",
               {{"x", row({4, 5})}});
  };
  EXPECT_EQ(unpacked("%t, %x", "int64[k], int64[2]"), (Tensors{row({4, 5}), row({4, 5})}));
  EXPECT_EQ(unpacked("", "int64[k], int64[n]"), (Tensors{row({}), row({0, 0})}));
  EXPECT_ERROR(unpacked("%x", "int64[n], int64[n]"), "open: the pack holds (int64[2]), not");
  EXPECT_ERROR(unpacked("%x, %x", "int64[k], int64[k + 1]"), "the pack holds");
}

TEST(Evaluate, FreesALongListWithoutRecursion) {
  const std::string text = R"(function main(%n: int64[]) {
    read %n {symbol=n}
    %null = pack
    %list = scan %null {carries=1, length=n} (%tail: pack) { %cell = pack %tail, %tail yield %cell }
    %empty = is_null %list
    return %empty })";
  EXPECT_EQ(run(text, {{"n", number(300000)}}), Tensors{Tensor::of<bool>({}, {false})});
}

}  // namespace
}  // namespace minitvm::ir
