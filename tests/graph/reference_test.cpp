// Each operation on tensors against an answer worked out by hand.

#include <cmath>

#include "graph/ir/builder.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"

namespace minitvm::ir {
namespace {

using enum DataType;

Tensor ints(Shape shape, const Ints& values) { return Tensor::of(std::move(shape), values); }
Tensor floats(Shape shape, const std::vector<float>& values) {
  return Tensor::of(std::move(shape), values);
}
Tensor counting(const Shape& shape) {
  return ints(shape, sequence(1, Tensor(Int64, shape).size() + 1));
}

Tensor run(Op op, const std::vector<Tensor>& operands = {}) {
  Builder b;
  const Values values = map_each(operands, [&](const Tensor& x) { return b.apply(Constant{x}); });
  const Value result = b.apply(std::move(op), values);
  return evaluate({{b.finish("main", {result})}, {}, {"y"}}, {}).at(0);
}

TEST(Reference, MakesAndMapsElements) {
  EXPECT_EQ(run(Iota{3}), ints({3}, {0, 1, 2}));
  EXPECT_EQ(run(DimValue{-4}), ints({}, {-4}));
  EXPECT_EQ(run(Map{ScalarOp::Div}, {ints({3}, {7, -7, 1}), ints({3}, {2, 2, 0})}),
            ints({3}, {3, -3, 0}));
  EXPECT_EQ(run(Cast{Int8}, {floats({4}, {-1.9F, 300, NAN, 2.5F})}),
            Tensor::of<int8_t>({4}, {-1, 127, 0, 2}));
}

TEST(Reference, RearrangesAxes) {
  EXPECT_EQ(run(Reshape{{3, 2}}, {counting({2, 3})}), counting({3, 2}));
  EXPECT_EQ(run(Transpose{{2, 0, 1}}, {counting({1, 2, 3})}), ints({3, 1, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(run(Broadcast{{2, 2, 2}}, {counting({2, 1})}),
            ints({2, 2, 2}, {1, 1, 2, 2, 1, 1, 2, 2}));
}

TEST(Reference, SlicesAndJoins) {
  EXPECT_EQ(run(Slice{{1, 3}, {2, 2}, {1, -2}}, {counting({3, 4})}), ints({2, 2}, {8, 6, 12, 10}));
  EXPECT_EQ(run(Slice{{9}, {0}, {1}}, {counting({2})}), ints({0}, {}));
  EXPECT_EQ(run(Concat{1}, {counting({2, 1}), counting({2, 0}), counting({2, 2})}),
            ints({2, 3}, {1, 1, 2, 2, 3, 4}));
  EXPECT_EQ(run(UpdateSlice{{1, 1}}, {counting({2, 3}), ints({1, 2}, {0, -1})}),
            ints({2, 3}, {1, 2, 3, 4, 0, -1}));
}

TEST(Reference, PadsDilatesAndCuts) {
  const Tensor fill = ints({}, {9});
  EXPECT_EQ(run(Pad{{1}, {2}, {2}}, {counting({2}), fill}), ints({6}, {9, 1, 9, 2, 9, 9}));
  EXPECT_EQ(run(Pad{{-1}, {-1}, {2}}, {counting({3}), fill}), ints({3}, {9, 2, 9}));
  EXPECT_EQ(run(Pad{{-3}, {3}, {1}}, {counting({2}), fill}), ints({2}, {9, 9}));
  EXPECT_EQ(run(Pad{{1}, {1}, {3}}, {counting({0}), fill}), ints({2}, {9, 9}));
}

TEST(Reference, UnwindowAddsBackWhatWindowTook) {
  const Tensor windows = ints({2, 2}, {1, 3, 3, 5});
  EXPECT_EQ(run(Window{{0}, {2}, {2}, {2}}, {counting({6})}), windows);
  EXPECT_EQ(run(Unwindow{{0}, {6}, {2}, {2}}, {windows}), ints({6}, {1, 0, 6, 0, 5, 0}));
}

TEST(Reference, IgnoresIndicesOutOfRange) {
  const Tensor x = counting({3, 2});
  EXPECT_EQ(run(Gather{}, {x, ints({3}, {2, -1, 3})}), ints({3, 2}, {5, 6, 0, 0, 0, 0}));
  EXPECT_EQ(run(Gather{}, {x, ints({2}, {1, 0}), ints({2}, {1, 2})}), ints({2}, {4, 0}));
  const std::vector operands{counting({3}), ints({4}, {10, 20, 30, 40}), ints({4}, {2, 2, -1, 0})};
  EXPECT_EQ(run(Scatter{}, operands), ints({3}, {40, 2, 20}));
  EXPECT_EQ(run(Scatter{ScalarOp::Add}, operands), ints({3}, {41, 2, 33}));
}

TEST(Reference, Reduces) {
  EXPECT_EQ(run(Reduce{ScalarOp::Add, {0, 2}, Int64}, {counting({2, 2, 2})}), ints({2}, {14, 22}));
  EXPECT_EQ(run(Reduce{ScalarOp::Mul, {0}, UInt8}, {counting({6})}),
            Tensor::of<uint8_t>({}, {720 % 256}));
  EXPECT_EQ(run(Reduce{ScalarOp::Max, {1}, Float32}, {floats({1, 0}, {})}),
            floats({1}, {-INFINITY}));
  EXPECT_EQ(run(CumSum{0}, {counting({3, 2})}), ints({3, 2}, {1, 2, 4, 6, 9, 12}));
}

TEST(Reference, SumsRoundOnceButRunningSumsAtEachStep) {
  const Tensor x = floats({3}, {1e8F, 1, -1e8F});
  EXPECT_EQ(run(Reduce{ScalarOp::Add, {0}, Float32}, {x}), floats({}, {1}));
  EXPECT_EQ(run(Contract{}, {x, floats({3}, {1, 1, 1})}), floats({}, {1}));
  EXPECT_EQ(run(CumSum{0}, {x}), floats({3}, {1e8F, 1e8F, 0}));
  EXPECT_EQ(run(Reduce{ScalarOp::Add, {0}, Int64}, {floats({2}, {0.5F, 1.5F})}), ints({}, {1}));
}

TEST(Reference, Contracts) {
  EXPECT_EQ(run(Contract{0, 1, Int64}, {counting({2, 3}), counting({3, 2})}),
            ints({2, 2}, {22, 28, 49, 64}));
  EXPECT_EQ(run(Contract{1, 1, Int64}, {counting({2, 2}), counting({2, 2, 2})}),
            ints({2, 2}, {7, 10, 43, 50}));
  EXPECT_EQ(run(Contract{0, 1, Int64}, {counting({1, 0}), counting({0, 2})}), ints({1, 2}, {0, 0}));
  EXPECT_EQ(run(Contract{0, 1, Int32},
                {Tensor::of<uint8_t>({1}, {255}), Tensor::of<int8_t>({1}, {-127})}),
            Tensor::of<int32_t>({}, {-32385}));
}

TEST(Reference, Convolves) {
  EXPECT_EQ(run(Conv{{2, 1}, {1, 2}, {1, 1}, {1, 0}, {0, 0}, 1, Int64},
                {counting({1, 3, 3, 1}), counting({2, 2, 1, 1})}),
            ints({1, 2, 1, 1}, {15, 73}));
  EXPECT_EQ(
      run(Conv{{1}, {1}, {2}, {0}, {0}, 2, Int64}, {counting({1, 2, 2}), counting({2, 1, 2})}),
      ints({1, 2, 2}, {1, 4, 9, 16}));
  // The padding is multiplied like any other zero.
  EXPECT_TRUE(close(
      floats({1, 2, 1}, {NAN, INFINITY}),
      run(Conv{{1}, {1}, {1}, {1}, {0}}, {floats({1, 1, 1}, {1}), floats({1, 1, 1}, {INFINITY})})));
}

}  // namespace
}  // namespace minitvm::ir
