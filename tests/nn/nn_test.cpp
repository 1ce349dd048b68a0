#include <algorithm>
#include <cmath>
#include <random>

#include "graph/ir/verify.h"
#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/ordering.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "graph/nn/window.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/errors.h"

namespace minitvm::nn {
namespace {

/// Builds the formula with a symbol for every extent, and evaluates it.
Tensor compute(const std::vector<Tensor>& arguments, const Formula& formula) {
  ir::Builder builder;
  ir::Module module{.outputs = {"result"}};
  std::map<std::string, Tensor> inputs;
  Arrays params;
  for (const Tensor& argument : arguments) {
    const Dims shape = map_each(argument.shape(), [](int64_t) { return Dim(Symbol("n")); });
    params.emplace_back(builder, builder.parameter(ir::Type::tensor(argument.dtype(), shape)));
    module.inputs.push_back({"x" + std::to_string(params.size())});
    inputs[module.inputs.back().name] = argument;
  }
  module.functions.push_back(builder.finish("main", {formula(params).value()}));
  ir::verify(module);
  return ir::evaluate(module, inputs)[0];
}

template <class T>
Tensor list(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

TEST(Broadcast, FollowsNumPyForSizesKnownOnlyAtRunTime) {
  const auto add = [](const Arrays& x) { return x[0] + x[1] + x[2] + x[0]; };
  for (int64_t code = 0; code < 64; ++code) {
    Ints sizes{code % 4, code / 4 % 4, code / 16};
    const auto tensors = map_each(sizes, [](int64_t n) { return Tensor(DataType::Int32, {n}); });
    std::erase(sizes, 1);
    if (sizes.empty()) sizes = {1};
    if (sizes == Ints(sizes.size(), sizes[0])) {
      EXPECT_EQ(compute(tensors, add).shape(), Shape{sizes[0]});
    } else {
      EXPECT_ERROR(compute(tensors, add), "cannot broadcast");
    }
  }
}

TEST(Broadcast, KeepsExtentsSimple) {
  const Dim n = Symbol("n");
  const Dim m = Symbol("m");
  EXPECT_EQ(broadcast_extent(n, 1), n);
  EXPECT_EQ(broadcast_extent(n, 5), Dim(5));
  EXPECT_EQ(broadcast_extent(min(n, 512), n), n);
  EXPECT_EQ(broadcast_extent(broadcast_extent(n, m), m), broadcast_extent(n, m));
}

TEST(Argsort, MatchesAStableSortAtEveryLength) {
  std::mt19937 random(1);
  for (size_t length = 0; length < 40; ++length) {
    const auto keys = map_each(sequence(0, length), [&](int64_t) { return int64_t(random() % 7); });
    for (const Order order : {Order::Ascending, Order::Descending}) {
      Ints expected = sequence(0, length);
      std::ranges::sort(expected, [&](int64_t i, int64_t j) {
        if (keys[i] == keys[j]) return i < j;
        return order == Order::Ascending ? keys[i] < keys[j] : keys[j] < keys[i];
      });
      EXPECT_EQ(compute({list(keys)}, [&](const Arrays& x) { return argsort(x[0], 0, order); }),
                list(expected));
    }
  }
}

TEST(Indexing, NaNIsTheExtreme) {
  const Tensor keys = list<float>({2, NAN, INFINITY, -1, NAN});
  EXPECT_EQ(compute({keys}, [](const Arrays& x) { return argsort(x[0], 0); }),
            list<int64_t>({3, 0, 2, 1, 4}));
  EXPECT_EQ(compute({keys},
                    [](const Arrays& x) { return arg_extreme(ScalarOp::Min, x[0], 0, Tie::Last); }),
            Tensor::of({}, Ints{4}));
}

TEST(Indexing, NonzeroGivesCoordinates) {
  const Tensor matrix = Tensor::of({2, 3}, std::vector<float>{0, 5, 0, NAN, -0.0F, 1});
  EXPECT_EQ(compute({matrix}, [](const Arrays& x) { return nonzero(x[0]); }),
            Tensor::of({2, 3}, Ints{0, 1, 1, 1, 0, 2}));
}

TEST(Power, ShortCutsAgreeWithPow) {
  const std::vector<float> bases{-INFINITY, -2, -0.0F, 0, 0.25F, INFINITY};
  for (const float exponent : {1.0F, 2.0F, 3.0F, 4.0F, -1.0F, 0.5F}) {
    const Tensor powers =
        compute({list(bases)}, [&](const Arrays& x) { return power(x[0], exponent); });
    for (size_t i = 0; i < bases.size(); ++i) {
      const float expected = std::pow(bases[i], exponent);
      const float actual = powers.values<float>()[i];
      EXPECT_TRUE(std::isnan(expected)
                      ? std::isnan(actual)
                      : actual == expected && std::signbit(actual) == std::signbit(expected))
          << bases[i] << " to the " << exponent << " gave " << actual;
    }
  }
}

TEST(Power, OfIntegersIsExact) {
  EXPECT_EQ(compute({list<int64_t>({3, -1, 2, 0}), list<int64_t>({39, -3, -1, 0})},
                    [](const Arrays& x) { return power(x[0], x[1]); }),
            list<int64_t>({4052555153018976267, -1, 0, 1}));
}

TEST(Activation, KeepsItsRelativePrecisionInTheTails) {
  const std::vector<float> points{-80, -20, -1, -1e-6F, 1e-6F, 30, 1000};
  const Tensor soft = compute({list(points)}, [](const Arrays& x) { return softplus(x[0]); });
  const Tensor exponential = compute({list(points)}, [](const Arrays& x) { return elu(x[0]); });
  for (size_t i = 0; i < points.size(); ++i) {
    const double x = points[i];
    EXPECT_NEAR(soft.values<float>()[i] / (x > 100 ? x : std::log1p(std::exp(x))), 1, 1e-6) << x;
    EXPECT_NEAR(exponential.values<float>()[i] / (x > 0 ? x : std::expm1(x)), 1, 1e-6) << x;
  }
}

TEST(Product, MatmulAgreesWithEinsumAtEveryRank) {
  const auto counting = [](const Shape& shape) {
    return Tensor::of(shape, sequence(0, product(to_dims(shape)).constant_term()));
  };
  const std::vector<std::tuple<Shape, Shape, std::string>> cases{
      {{3}, {3}, "k,k"},
      {{4, 2, 3}, {3, 5}, "bik,kj->bij"},
      {{3}, {4, 3, 5}, "k,bkj->bj"},
      {{2, 3}, {4, 3, 5}, "ik,bkj->bij"},
      {{2, 1, 2, 3}, {4, 3, 5}, "...ik,...kj"}};
  for (const auto& one : cases) {
    const std::vector<Tensor> operands{counting(get<0>(one)), counting(get<1>(one))};
    EXPECT_EQ(compute(operands, [](const Arrays& x) { return matmul(x[0], x[1]); }),
              compute(operands, [&](const Arrays& x) { return einsum(get<2>(one), x); }));
  }
  EXPECT_EQ(compute({counting({3, 3})}, [](const Arrays& x) { return einsum("ii", x); }),
            Tensor::of({}, Ints{12}));
}

TEST(Window, TransposedConvolutionSpreadsEachElement) {
  const auto spread = [](const Arrays& x) {
    return conv_transpose(x[0], x[1], {}, {{2}, {1}, {0}, {0}});
  };
  EXPECT_EQ(compute({Tensor::of({1, 1, 2}, std::vector<float>{1, 10}),
                     Tensor::of({1, 1, 3}, std::vector<float>{1, 2, 3})},
                    spread),
            Tensor::of({1, 1, 5}, std::vector<float>{1, 2, 13, 20, 30}));
}

TEST(Window, AnAverageNeverCountsWhatRunsOverThePadding) {
  const Tensor row = Tensor::of({1, 1, 4}, std::vector<float>{3, 6, 9, 12});
  const Pooling pooling{{3}, {{3}, {1}, {1}, {0}}, true};
  EXPECT_EQ(compute({row}, [&](const Arrays& x) { return average_pool(x[0], pooling, true); }),
            Tensor::of({1, 1, 2}, std::vector<float>{3, 10.5}));
  EXPECT_EQ(compute({row}, [&](const Arrays& x) { return average_pool(x[0], pooling, false); }),
            Tensor::of({1, 1, 2}, std::vector<float>{4.5, 10.5}));
}

}  // namespace
}  // namespace minitvm::nn
