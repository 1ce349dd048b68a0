#include "graph/ir/verify.h"

#include "graph/text/text.h"
#include "support/errors.h"

namespace minitvm::ir {
namespace {

/// Each test damages one part of a valid module.
class Verify : public testing::Test {
 protected:
  enum Place : uint8_t { kRead, kRequire, kAdd, kIf, kCall };

  Node& node(Place place) { return entry.body.nodes.at(place); }

  Module module = parse(R"(minitvm 1
    function main(%x: float32[n], %w: float32[2] = [1, 2], %c: bool[], %i: int64[]) {
      read %i {symbol=k}
      %sum = add %x, %w from "sum"
      %y = if %c () { %twice = concat %x, %x yield %twice } () { yield %sum }
      %z = call %y {callee=f}
      return %z, %sum
    }
    function f(%v: float32[m]) -> (float32[m]) { return %v })");
  Function& entry = module.functions[0];
};

TEST_F(Verify, UseBeforeDefinition) {
  node(kAdd).operands[0] = node(kCall).results[0];
  EXPECT_ERROR(verify(module), "in 'main': sum: add: value 7 is used out of scope");
}

TEST_F(Verify, UseOutsideTheRegion) {
  entry.body.results[0] = node(kIf).regions[0].results[0];
  EXPECT_ERROR(verify(module), "used out of scope");
}

TEST_F(Verify, ValueDefinedTwice) {
  node(kAdd).results = {entry.body.params[0]};
  EXPECT_ERROR(verify(module), "value 0 is defined twice");
}

TEST_F(Verify, WrongType) {
  entry.types[id(node(kAdd).results[0])].dtype = DataType::Int8;
  EXPECT_ERROR(verify(module), "gives (float32[n]), not (int8[n])");
}

TEST_F(Verify, BranchesThatDifferClaimedEqual) {
  entry.types[id(node(kIf).results[0])] = entry.signature.params[0];
  node(kIf).binds.clear();
  EXPECT_ERROR(verify(module), "if: gives");
}

TEST_F(Verify, MissingCheck) {
  entry.body.nodes.erase(entry.body.nodes.begin() + kRequire);
  EXPECT_ERROR(verify(module), "no check rules out that the shapes [n] and [2] differ");
}

TEST_F(Verify, SymbolNotListedAsBound) {
  node(kRead).binds.clear();
  EXPECT_ERROR(verify(module), "read: binds [k], not []");
}

TEST_F(Verify, SymbolBoundTwice) {
  node(kIf).regions[1].nodes.push_back(node(kRead));
  node(kIf).regions[0].nodes.push_back(node(kRead));
  entry.body.nodes.erase(entry.body.nodes.begin());
  EXPECT_ERROR(verify(module), "the size 'k' is bound twice");
}

TEST_F(Verify, UnknownSymbol) {
  std::get<Require>(node(kRequire).op).shown[0] = Symbol("stray");
  EXPECT_ERROR(verify(module), "the size 'stray' is not known here");
}

TEST_F(Verify, CallOfTheEntryOrOfNothing) {
  for (const std::string name : {"main", "absent"}) {
    std::get<Call>(node(kCall).op).callee = name;
    EXPECT_ERROR(verify(module), "'" + name + "' is no function that can be called");
  }
}

TEST_F(Verify, CallThatDoesNotFit) {
  node(kCall).operands = {entry.body.params[2]};
  EXPECT_ERROR(verify(module), "it is given (bool[]), not (float32[m])");
  node(kCall).operands = {entry.body.params[1]};
  EXPECT_ERROR(verify(module), "call: gives (float32[2]), not (float32[n])");
}

TEST_F(Verify, ResultsThatDoNotFit) {
  entry.body.results[1] = entry.body.params[3];
  EXPECT_ERROR(verify(module), "it returns");
}

TEST_F(Verify, WeightThatDoesNotFit) {
  module.inputs[1].weight = Tensor(DataType::Float32, {3});
  EXPECT_ERROR(verify(module), "the weight 'w' holds (float32[3]), not (float32[2])");
}

TEST_F(Verify, Names) {
  module.outputs[1] = "z";
  EXPECT_ERROR(verify(module), "two outputs are named 'z'");
  module.inputs[1].name = "x";
  EXPECT_ERROR(verify(module), "two inputs are named 'x'");
  module.outputs.pop_back();
  EXPECT_ERROR(verify(module), "2 results, for 4 inputs and 1 outputs");
  module.functions[1].name = "main";
  EXPECT_ERROR(verify(module), "two functions are named 'main'");
  EXPECT_ERROR(verify({}), "no function");
}

TEST_F(Verify, EntryWithAPack) {
  EXPECT_ERROR(parse("minitvm 1 function main(%p: pack) { return }"), "only tensors, not pack");
}

TEST_F(Verify, CarryWithARange) {
  EXPECT_ERROR(parse(R"(minitvm 1 function main(%x: int8[n]) {
                 %y = scan %x {carries=1, length=2} (%v: int8[k in [1, 2]]) { yield %v }
                 return %y })"),
               "'k' changes in a loop");
}

}  // namespace
}  // namespace minitvm::ir
