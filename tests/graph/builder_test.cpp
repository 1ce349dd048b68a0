#include "graph/ir/builder.h"

#include "support/errors.h"

namespace minitvm::ir {
namespace {

using enum DataType;

class Building : public testing::Test {
 protected:
  Value floats(const Dims& shape) { return b.parameter(Type::tensor(Float32, shape)); }

  Builder b;
  Symbol n{"n"};
  Value x = floats({n, 3});
  Value yes = b.parameter(Type::tensor(Bool, {}));
  Builder::Body give_x = [this](const Values&) { return Values{x}; };
  Builder::Body give_yes = [this](const Values&) { return Values{yes}; };
};

TEST_F(Building, AnErrorNamesTheSourceAndTheOperation) {
  b.source = "layer 2";
  EXPECT_ERROR(b.apply(Map{ScalarOp::Add}, {x, floats({n, 4})}),
               "layer 2: add: the shapes [n, 3] and [n, 4] differ");
}

TEST_F(Building, RefusesOperandsAndAttributesThatDoNotFit) {
  EXPECT_ERROR(b.apply(Map{ScalarOp::Add}, {x}), "takes 2 operands, not 1");
  EXPECT_ERROR(b.apply(Reshape{{5}}, {floats({2, 3})}), "cannot reshape [2, 3] to [5]");
  EXPECT_ERROR(b.apply(Transpose{{0, 0}}, {x}), "not distinct axes");
  EXPECT_ERROR(b.apply(Broadcast{{n, 4}}, {x}), "cannot broadcast [n, 3] to [n, 4]");
  EXPECT_ERROR(b.apply(Slice{{0, 2}, {n, 2}, {1, 1}}, {x}), "2 elements from 2 leave an axis of 3");
  EXPECT_ERROR(b.apply(Reduce{ScalarOp::Sub, {0}}, {x}), "cannot combine float32 by sub");
  EXPECT_ERROR(b.apply(Contract{}, {x, floats({4})}), "the inner axes [3] and [4] differ");
  EXPECT_ERROR(b.apply(Gather{}, {x, x}), "not int64 of rank 2");
  EXPECT_ERROR(b.apply(Element{0}, {x}), "has no element 0");
  EXPECT_ERROR(b.apply(Iota{Symbol("m")}), "the size 'm' is not known here");
}

TEST_F(Building, RefusesTypesThatNoValueHas) {
  EXPECT_ERROR(floats({-1}), "negative extent");
  EXPECT_ERROR(floats({Symbol("m") + 1}), "'m' must first be an extent on its own");
  EXPECT_ERROR(b.parameter(Type::tuple({Type::tensor(Bool, Dims(kMaxRank + 1, 1))})), "rank 17");
}

TEST_F(Building, RefusesRegionsThatDoNotFit) {
  EXPECT_ERROR(b.branch(yes, give_x, give_yes), "one branch gives");
  EXPECT_ERROR(b.loop({x}, give_x, give_x), "not one bool scalar");
  EXPECT_ERROR(b.loop({x}, give_yes, give_yes), "the loop carries");
  EXPECT_ERROR(b.call("f", {{Type::pack()}, {}}, {x}), "'f' takes (pack), not (float32[n, 3])");
  EXPECT_ERROR(b.finish("f", {x}, Types{Type::tensor(Float32, {n, 4})}), "[n, 3], not [n, 4]");
}

TEST_F(Building, AValueEndsWithItsRegion) {
  Value inner{};
  const auto negate = [&](const Values&) {
    return Values{inner = b.apply(Map{ScalarOp::Neg}, {x})};
  };
  b.branch(yes, negate, give_x);
  EXPECT_ERROR(b.apply(Map{ScalarOp::Abs}, {inner}), "outside the region");
  EXPECT_ERROR(b.region({}, [&](const Values&) { return Values{floats({})}; }), "inside a region");
}

TEST_F(Building, ChecksAnOpenConditionOnce) {
  const Value y = floats({Symbol("m"), 3});
  const Value sum = b.apply(Map{ScalarOp::Add}, {x, y});
  const Function function = b.finish("f", {b.apply(Map{ScalarOp::Mul}, {sum, y})});
  EXPECT_EQ(map_each(function.body.nodes, [](const Node& node) { return name_of(node.op); }),
            (std::vector<std::string>{"require", "add", "mul"}));
}

TEST_F(Building, OnlyAnExtentThatALoopChangesBecomesASymbol) {
  const auto grow = [&](const Values& carries) { return b.emit(Concat{1}, {carries[0], x}); };
  const Dims shape = b.shape(b.loop({x}, give_yes, grow)[0]);
  EXPECT_EQ(shape[0], Dim(n));
  EXPECT_TRUE(shape[1].as_symbol() && shape[1] != Dim(n));
}

}  // namespace
}  // namespace minitvm::ir
