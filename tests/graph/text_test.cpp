#include "graph/text/text.h"

#include <fmt/core.h>

#include <cmath>
#include <fstream>
#include <random>

#include "graph/ir/builder.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/errors.h"

namespace minitvm::ir {
namespace {

using testing::HasSubstr;

std::string documented_example() {
  std::ifstream file(MINITVM_TESTS_DIR "/../docs/text-form.md");
  const std::string page(std::istreambuf_iterator<char>(file), {});
  const size_t start = page.find("minitvm 1\n");
  return page.substr(start, page.find("```", start) - start);
}

/// The nodes start on line 3.
Module parse_nodes(const std::string& nodes) {
  return parse("minitvm 1\nfunction main(%x: float32[n, 3]) {\n" + nodes + "\nreturn %x\n}");
}

Module holding(const Tensor& weight) {
  Builder b;
  const Value w = b.parameter(Type::tensor(weight.dtype(), to_dims(weight.shape())));
  return {{b.finish("main", {w})}, {{"w", weight}}, {"y"}};
}

std::string repeated(const std::string& text, size_t times) {
  return join(std::vector(times, text), "");
}

TEST(Text, TheDocumentedExampleRuns) {
  const auto outputs =
      evaluate(parse(documented_example()), {{"x", Tensor::of<float>({3}, {8, -1, 4})}});
  EXPECT_EQ(outputs, (std::vector{Tensor::of<float>({2}, {1, 0.5}), Tensor::of<int64_t>({}, {3})}));
}

TEST(Text, PrintsTypesAndTheChecksThatWereLeftOut) {
  EXPECT_EQ(print(parse(R"(minitvm 1
    function f(%a: int8[n in [1, 9]], %0: int8[n'7] overridable = int8[1] [-5]) {
      %sum = add %a, %0 from "first"
      return %sum
    })")),
            R"(minitvm 1

function f(
    %a: int8[n in [1, 9]],
    %"0": int8[n'1] overridable = int8[1] [-5]) -> (int8[n]) {
  require {nonnegative=min(n - n'1, n'1 - n), message="the shapes [{}] and [{}] differ", shown=[n, n'1]}  from "first"
  %1 = add %a, %"0" : int8[n]  from "first"
  return %1 as sum
}
)");
}

TEST(Text, KeepsAnyName) {
  const std::string odd("a \"b\"\\\n\0\xff#}", 11);
  Builder b;
  b.source = odd;
  const Value x =
      b.parameter(Type::tensor(DataType::Bool, {Symbol(odd), Symbol("min"), Symbol("")}));
  const Module parsed =
      parse(print({{b.finish(odd, {b.apply(Map{ScalarOp::Not}, {x})})}, {{odd}}, {odd}}));
  EXPECT_EQ(parsed.entry().name, odd);
  EXPECT_EQ(parsed.inputs[0].name, odd);
  EXPECT_EQ(parsed.outputs[0], odd);
  EXPECT_EQ(parsed.entry().body.nodes[0].source, odd);
  EXPECT_THAT(map_each(parsed.entry().body.binds, std::mem_fn(&Symbol::name)),
              testing::ElementsAre(odd, "min", ""));
}

TEST(Text, KeepsEveryBit) {
  std::mt19937_64 random(1);
  for (const DataType dtype : kDataTypes) {
    for (int64_t size = 0; size < 70; ++size) {
      const std::vector special{Scalar::lowest(dtype),
                                Scalar::highest(dtype),
                                Scalar::from_double(dtype, -0.0),
                                Scalar::from_double(dtype, NAN),
                                Scalar::from_bits(dtype, 1),
                                Scalar::from_bits(dtype, UINT64_MAX)};
      Tensor tensor(dtype, {size});
      for (int64_t i = 0; i < size; ++i) {
        set_element(tensor, i, i < 6 ? special[i] : Scalar::from_bits(dtype, random()));
      }
      ASSERT_EQ(parse(print(holding(tensor))).inputs[0].weight, tensor);
    }
  }
}

TEST(Text, KeepsTheKindOfEachSetting) {
  const Composite op{"t",
                     {{"a", int64_t{INT64_MIN}},
                      {"b", 2.0},
                      {"c c", 1e-300},
                      {"d", Ints{}},
                      {"e", std::vector<double>{}},
                      {"f", std::vector<double>{-INFINITY, 1}},
                      {"g", "1"}}};
  Builder b;
  b.composite(op, {}, [](const Values& params) { return params; });
  EXPECT_EQ(*parse(print({{b.finish("main", {})}})).entry().body.nodes[0].as<Composite>(), op);
}

TEST(Text, ADigestIsShortAndCoversEveryElement) {
  Tensor tensor(DataType::Float32, {100000});
  const std::string before = print(holding(tensor), Elements::Digest);
  tensor.values<float>()[77777] = 1;
  EXPECT_NE(print(holding(tensor), Elements::Digest), before);
  EXPECT_LT(before.size(), 200);
  EXPECT_ERROR(parse(before), "only a digest");
}

TEST(Text, AcceptsAByteOrderMarkAndCarriageReturns) {
  std::string text = "\xef\xbb\xbf# saved on Windows\r\n";
  for (const char c : documented_example()) text += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_TRUE(looks_like_text_form(text));
  EXPECT_EQ(print(parse(text)), print(parse(documented_example())));
  EXPECT_FALSE(looks_like_text_form(""));
  EXPECT_FALSE(looks_like_text_form("\x08\x07minitvm 1"));
}

TEST(Text, RefusesOtherVersions) {
  EXPECT_ERROR(parse("minitvm 2\n@@@"), "version 2 of the text form");
  EXPECT_ERROR(parse("function f() { return }"), "line 1, column 1: expected 'minitvm 1'");
}

TEST(Text, ErrorsGiveThePlace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"%y = nonsense %x", "line 3, column 6: there is no operation named 'nonsense'"},
      {"%y = neg %z", "line 3, column 11: there is no value %z here"},
      {"  %x = neg %x", "line 3, column 3: %x is defined twice"},
      {"%y, %z = neg %x", "the operation has 1 results, not 2"},
      {"%y = not %x from \"here\"", "line 3, column 1: here: not: not does not apply to float32"},
      {"%y = neg %x : float32[n, 4]", "gives (float32[n, 3]), not (float32[n, 4])"},
      {"%y = neg %x : float32[m, 3]", "the size 'm' is not known here"},
      {"%y = iota {extent=m}", "the size 'm' is not known here"},
      {"%y = iota {length=1}", "line 3, column 12: iota has no attribute 'length'"},
      {"%y = iota {extent=1, extent=1}", "given twice"},
      {"%y = iota {extent=99999999999999999999}", "not a 64-bit integer"},
      {"%y = iota {extent=n in [1, 2]}", "already has another range"},
      {"%y = cast %x {to=float8}", "expected a data type, found \"float8\""},
      {"%y = constant {value=int8[1] [128]}", "128 is no value of int8"},
      {"%y = constant {value=uint8[1] [-1]}", "-1 is no value of uint8"},
      {"%y = constant {value=int8[999999999999] [1]}", "holds 999999999999 elements, not 1"},
      {"%y = constant {value=int8[4] base64 \"AAAA\"}", "holds 3 bytes, not 4"},
      {"%y = constant {value=int8[n] [1]}", "elements cannot be given for int8[n]"},
      {"%y = neg %x from \"open", "line 3, column 18: expected a string that ends on its line"},
      {"%y = call %x {callee=main}", "'main' is no function that can be called"},
      {"composite () { %y = neg %x yield }\n%z = neg %y",
       "line 4, column 11: there is no value %y"},
  };
  for (const auto& test : cases) EXPECT_ERROR(parse_nodes(test.first), test.second);
}

TEST(Text, LimitsNestingAndGrowth) {
  EXPECT_ERROR(parse_nodes("%y = iota {extent=" + repeated("(", 100000) + "}"), "nesting");
  EXPECT_ERROR(parse_nodes("%y = neg %x : " + repeated("(", 100000)), "nesting");
  EXPECT_ERROR(parse_nodes(repeated("composite () {", 9999) + repeated("yield }", 9999)),
               "nesting");
  std::string doubling = "%0 = tuple\n";
  for (int i = 0; i < 60; ++i) doubling += fmt::format("%{} = tuple %{}, %{}\n", i + 1, i, i);
  EXPECT_ERROR(parse_nodes(doubling), "a tuple is beyond the limits");
}

TEST(Text, DamagedTextIsAnErrorOrAModule) {
  const std::string whole = print(parse(documented_example()));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = whole;
    const size_t at = random() % text.size();
    const size_t length = trial % 10 == 0 ? text.size() : random() % 8;
    text.replace(at, length, whole.substr(random() % whole.size(), random() % 8));
    if (error_of([&] { parse(text); }) != "(no error)") ++refused;
  }
  EXPECT_GT(refused, 2000);
}

TEST(Text, ALongChainIsOrdinary) {
  constexpr int kLength = 100000;
  std::string text = "minitvm 1 function main(%0: int32[n]) {\n";
  for (int i = 0; i < kLength; ++i) text += fmt::format("%{} = add %{}, %0\n", i + 1, i);
  const Module module = parse(text + fmt::format("return %{} }}", kLength));
  EXPECT_EQ(evaluate(module, {{"0", Tensor::of<int32_t>({1}, {1})}})[0],
            Tensor::of<int32_t>({1}, {kLength + 1}));
  EXPECT_THAT(print(module), HasSubstr("%100000 = add %99999, %\"0\" : int32[n]"));
}

}  // namespace
}  // namespace minitvm::ir
