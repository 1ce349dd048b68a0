#include <minitvm/minitvm.h>

#include <cmath>

#include "graph/model/graph.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/compare.h"
#include "support/errors.h"

namespace minitvm {
namespace {

using enum DataType;
using Extents = std::vector<Extent>;

Tensor floats(Shape shape, const std::vector<float>& values) {
  return Tensor::of(std::move(shape), values);
}
Tensor row(const std::vector<float>& values) { return floats({std::ssize(values)}, values); }
Tensor number(int64_t value) { return Tensor::of<int64_t>({}, {value}); }

class PublicBuilder : public testing::Test {
 protected:
  Tensor run(const Value& value) {
    b.output("y" + std::to_string(outputs++), value);
    return ir::evaluate(module_of(b.build()), inputs).back();
  }

  Value given(const Tensor& tensor, const Extents& shape) {
    const std::string name = "x" + std::to_string(inputs.size());
    inputs.emplace(name, tensor);
    return b.input(name, tensor.dtype(), shape);
  }

  GraphBuilder b;
  NamedTensors inputs;
  int outputs = 0;
  Value x = given(floats({2, 3}, {1, 2, 3, 4, 5, 6}), {"batch", 3});
};

TEST_F(PublicBuilder, DescribesItsInterface) {
  Tensor w = floats({3, 1}, {1, 0, -1});
  const Value y = matmul(x, b.weight("w", w));
  w.values<float>()[0] = 99;
  EXPECT_EQ(run(concat({y, y}, 0)), floats({4, 1}, {-2, -2, -2, -2}));

  const Graph graph = b.build();
  ASSERT_EQ(graph.inputs().size(), 1);
  EXPECT_EQ(graph.inputs()[0].name, "x0");
  EXPECT_EQ(graph.inputs()[0].shape, (Extents{"batch", 3}));
  EXPECT_EQ(graph.outputs()[0].shape, (Extents{"2*batch", 1}));
  EXPECT_EQ(ir::print(ir::parse(graph.text())), graph.text());
}

TEST_F(PublicBuilder, BroadcastsTensorsAndNumbers) {
  const Value column = given(floats({2, 1}, {10, 20}), {"rows", "columns"});
  EXPECT_EQ(run(1 - x * 2 + column / 0.5), floats({2, 3}, {19, 17, 15, 33, 31, 29}));
  EXPECT_EQ(run(where(greater(x, 2) & not_equal(x, 5), -x, 0)),
            floats({2, 3}, {0, 0, -3, -4, 0, -6}));
  EXPECT_EQ(run(cast(x, Int8) % 4 ^ 1), Tensor::of<int8_t>({2, 3}, {0, 3, 2, 1, 0, 3}));
  EXPECT_EQ(run(maximum(pow(x, 2), pow(2, x))), floats({2, 3}, {2, 4, 9, 16, 32, 64}));
  EXPECT_ERROR(cast(x, Int32) * 0.5, "0.5 is no value of int32");
  EXPECT_ERROR(cast(x, UInt64) + -1, "-1 is no value of uint64");
  EXPECT_ERROR(x + cast(x, Float64), "mixes float32 and float64");
  EXPECT_ERROR(where(less(x, 0), 1, 2), "plain numbers");
}

TEST_F(PublicBuilder, HasTheUsualFunctions) {
  const Value v = b.constant(2.5);
  const std::vector<std::pair<Value, double>> cases{
      {floor(v), 2},
      {ceil(v), 3},
      {round(v), 2},
      {abs(-v), 2.5},
      {relu(-v), 0},
      {minimum(v, 1), 1},
      {sqrt(v), std::sqrt(2.5)},
      {exp(v), std::exp(2.5)},
      {log(v), std::log(2.5)},
      {sin(v), std::sin(2.5)},
      {cos(v), std::cos(2.5)},
      {tanh(v), std::tanh(2.5)},
      {erf(v), std::erf(2.5)},
      {sigmoid(v), 1 / (1 + std::exp(-2.5))},
      {gelu(v), 1.25 * (1 + std::erf(2.5 / std::sqrt(2)))},
      {cast(less_equal(v, 2.5) | equal(v, 0), Float64), 1},
      {cast(greater_equal(v, 3), Float64), 0}};
  for (const auto& [value, expected] : cases) {
    EXPECT_TRUE(close(Tensor::of<double>({}, {expected}), run(value)));
  }
}

TEST_F(PublicBuilder, ReshapesByNamesAndFormulas) {
  const Value flat = reshape(transpose(x, {-1, 0}), {-1});
  EXPECT_EQ(flat.shape(), Extents{"3*batch"});
  EXPECT_EQ(run(flat), row({1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(reshape(flat, {"batch", -1}).shape(), x.shape());
  EXPECT_EQ(run(broadcast_to(b.constant(7.0F), flat.shape())), row({7, 7, 7, 7, 7, 7}));
  EXPECT_EQ(run(length(flat, 0)), number(6));
  EXPECT_ERROR(reshape(x, {"length", -1}), "no size named 'length'");
  EXPECT_ERROR(reshape(x, {-1, -1}), "only one extent may be -1");
  EXPECT_ERROR(run(reshape(x, {4, -1})), "cannot reshape [2, 3] to [4, 1]");
}

TEST_F(PublicBuilder, SlicesAsPythonDoes) {
  const Value v = given(row({0, 1, 2, 3, 4}), {"n"});
  EXPECT_EQ(run(slice(v, 0, 1)), row({1, 2, 3, 4}));
  EXPECT_EQ(run(slice(v, 0, -9, -1, 2)), row({0, 2}));
  EXPECT_EQ(run(slice(v, 0, {}, {}, -2)), row({4, 2, 0}));
  EXPECT_EQ(run(slice(v, 0, 9, 1, -1)), row({4, 3, 2}));
  EXPECT_EQ(run(slice(v, 0, 1, INT64_MIN, -1)), row({1, 0}));
  EXPECT_EQ(run(slice(v, 0, 4, 2)), row({}));
}

TEST_F(PublicBuilder, GathersAndChecksTheIndices) {
  EXPECT_EQ(run(gather(x, b.constant(Tensor::of<int32_t>({2}, {-1, 0})), 1)),
            floats({2, 2}, {3, 1, 6, 4}));
  EXPECT_ERROR(run(gather(x, b.constant(2))), "the index 2 is out of range for an axis of 2");
}

TEST_F(PublicBuilder, Reduces) {
  EXPECT_EQ(run(sum(x, {0})), row({5, 7, 9}));
  EXPECT_EQ(run(mean(x, {-1}, true)), floats({2, 1}, {2, 5}));
  EXPECT_EQ(run(sum(x) + prod(x) + amax(x) - amin(x) * mean(x)), floats({}, {743.5}));
  EXPECT_EQ(run(argmax(x, 1)), Tensor::of<int64_t>({2}, {2, 2}));
  EXPECT_EQ(run(cumsum(x, 1)), floats({2, 3}, {1, 3, 6, 4, 9, 15}));
}

TEST_F(PublicBuilder, HasLayers) {
  EXPECT_TRUE(close(floats({2, 3}, {0.2, 2.0 / 7, 1.0 / 3, 0.8, 5.0 / 7, 2.0 / 3}),
                    run(softmax(log(x), 0))));
  const Value ones = b.constant(row({1, 1, 1}));
  EXPECT_TRUE(close(floats({2, 3}, {0, 1, 2, 0, 1, 2}), run(layer_norm(x, ones, ones, 1.0 / 3))));

  const Value signal = reshape(x, {"batch", 1, 3});
  const Value filter = b.constant(floats({1, 1, 2}, {1, 10}));
  EXPECT_EQ(run(conv(signal, filter)), floats({2, 1, 2}, {21, 32, 54, 65}));
  EXPECT_EQ(run(conv(signal, filter, b.constant(row({100})), {.strides = {2}, .padding = {1}})),
            floats({2, 1, 2}, {110, 132, 140, 165}));
  EXPECT_EQ(run(max_pool(-signal, {2}, {.padding = {1}})), floats({2, 1, 2}, {-1, -2, -4, -5}));
  EXPECT_EQ(run(average_pool(signal, {2}, {.padding = {1}})), floats({2, 1, 2}, {1, 2.5, 4, 5.5}));
}

TEST_F(PublicBuilder, BranchesAndLoops) {
  const Value chosen =
      b.cond(less(sum(x), 0), [&] { return Values{x}; }, [&] { return Values{slice(x, 0, 1)}; })[0];
  const Value grown = b.while_loop(
      {chosen}, [](const Values& v) { return less(length(v[0], 0), 3); },
      [&](const Values& v) { return Values{concat({v[0], chosen * 2}, 0)}; })[0];
  EXPECT_NE(grown.shape(), chosen.shape());
  EXPECT_EQ(run(sum(reshape(grown, grown.shape()), {1})), row({15, 30, 30}));

  const auto add = [](const Values& v) { return Values{v[0] + v[1], v[0]}; };
  const Values scanned = b.scan({b.constant(row({0, 0, 0}))}, {x}, add, true);
  EXPECT_EQ(run(scanned[0]), row({5, 7, 9}));
  EXPECT_EQ(run(scanned[1]), floats({2, 3}, {4, 5, 6, 0, 0, 0}));
}

TEST_F(PublicBuilder, RecursesOverATree) {
  const ValueType vector = ValueType::tensor(Float32, {"n"});
  b.declare("leaves", {ValueType::pack()}, {vector});
  const Value null = b.pack({});
  const Value left = b.pack({null, b.constant(row({1, 2})), null});
  const Value all = b.call("leaves", {b.pack({left, sum(x, {1}), left})})[0];
  EXPECT_ERROR(run(all), "'leaves' is declared but not defined");

  b.define("leaves", [&](const Values& tree) {
    const auto in_order = [&] {
      const Values node = b.unpack(tree[0], {ValueType::pack(), vector, ValueType::pack()});
      return Values{
          concat({b.call("leaves", {node[0]})[0], node[1], b.call("leaves", {node[2]})[0]}, 0)};
    };
    return b.cond(b.is_null(tree[0]), [&] { return Values{b.constant(row({}))}; }, in_order);
  });
  EXPECT_EQ(run(all), row({1, 2, 6, 15, 1, 2}));
}

TEST_F(PublicBuilder, DefinesFunctionsInsideBodies) {
  const auto twice = [&] {
    b.declare("twice", {x.type()}, {x.type()});
    b.define("twice", [](const Values& v) { return Values{v[0] * 2}; });
    return b.call("twice", {x});
  };
  EXPECT_EQ(run(sum(b.cond(b.constant(true), twice, [&] { return Values{x}; })[0])),
            floats({}, {42}));
}

TEST_F(PublicBuilder, RecursesWithCaptures) {
  const ValueType count = ValueType::tensor(Int64, {});
  const auto body = [&](const GraphBuilder::Body& self, const Values& n) {
    return b.cond(
        greater(n[0], 0), [&] { return Values{self({n[0] - 1})[0] + x}; },
        [&] { return Values{x * 0}; });
  };
  EXPECT_ERROR(b.function({count}, std::nullopt, body), "needs the types of its results");
  const GraphBuilder::Body times = b.function({count}, std::vector{x.type()}, body);
  const Value tripled = times({b.constant(number(3))})[0];
  EXPECT_EQ(tripled.type(), x.type());
  EXPECT_EQ(run(tripled), floats({2, 3}, {3, 6, 9, 12, 15, 18}));
}

TEST_F(PublicBuilder, AppliesClosures) {
  const ValueType any = ValueType::tensor(Float32, {"rows", 3});
  const Value add = b.closure({x.type()}, [&](const Values& v) { return Values{v[0] + x}; });
  const Value negate = b.closure({any}, [](const Values& v) { return Values{-v[0]}; });
  const auto chosen = [&](bool first) {
    return b.cond(
        b.constant(first), [&] { return Values{add}; }, [&] { return Values{negate}; })[0];
  };
  EXPECT_EQ(run(sum(b.apply(add, {x}, {x.type()})[0])), floats({}, {42}));
  EXPECT_EQ(b.build().text().find("apply"), std::string::npos);
  EXPECT_EQ(run(sum(b.apply(chosen(true), {x}, {x.type()})[0])), floats({}, {42}));
  EXPECT_EQ(run(sum(b.apply(chosen(false), {x}, {x.type()})[0])), floats({}, {-21}));
  EXPECT_ERROR(b.apply(add, {x}, {ValueType::pack()}), "the closure gives");
  EXPECT_ERROR(run(b.apply(chosen(true), {sum(x)}, {x.type()})[0]), "does not take these");
}

TEST_F(PublicBuilder, CallsAnotherGraph) {
  GraphBuilder other;
  const Value input = other.input("input", Float32, {"n", 3});
  other.output("y", matmul(input, other.weight("w", row({1, 0, 1}))));
  const Graph graph = other.build();
  EXPECT_EQ(run(b.call(graph, {x})[0]), row({4, 10}));
  EXPECT_EQ(run(b.call(graph, {x}, {{"w", sum(x, {0})}})[0]), row({46, 109}));
  EXPECT_ERROR(b.call(graph, {sum(x)}), "the input 'input' is");
}

TEST_F(PublicBuilder, HasTuples) {
  const Value pair = b.tuple({x, b.pack({})});
  EXPECT_EQ(pair.type(), ValueType::tuple({x.type(), ValueType::pack()}));
  EXPECT_EQ(run(b.element(pair, 0)), inputs.at("x0"));
  EXPECT_ERROR(pair.shape(), "a tuple, not a tensor");
  EXPECT_ERROR(exp(pair), "expected a tensor");
  EXPECT_ERROR(b.output("pair", pair), "not a tensor");
}

TEST_F(PublicBuilder, RefusesValuesFromElsewhere) {
  GraphBuilder other;
  EXPECT_ERROR(x + other.constant(1.0F), "another builder");
  EXPECT_ERROR(other.output("y", x), "another builder");
  const Value orphan = GraphBuilder().constant(1.0F);
  EXPECT_ERROR(-orphan, "outside the builder");

  Value inner = x;
  const auto leak = [&] { return Values{inner = -x}; };
  b.cond(b.constant(true), leak, leak);
  EXPECT_ERROR(cast(inner, Float32), "outside the region");

  b.declare("f", {x.type()}, {x.type()});
  EXPECT_ERROR(b.define("f", [&](const Values&) { return Values{-x}; }),
               "outside the builder or function");
  b.define("f", [&](const Values& v) { return Values{inner = v[0] + 1}; });
  EXPECT_ERROR(-inner, "outside the builder or function");
  EXPECT_EQ(run(sum(b.call("f", {x})[0])), floats({}, {27}));
}

TEST_F(PublicBuilder, RefusesAnInterfaceThatCannotBe) {
  EXPECT_ERROR(b.build(), "no output");
  EXPECT_ERROR(b.weight("x0", row({})), "two inputs are named 'x0'");
  EXPECT_ERROR(b.input("z", Float32, {-1}), "negative extent");
  EXPECT_ERROR(b.call("g", {}), "no function named 'g'");
  const auto late = [&] { return Values{b.input("z", Float32, {})}; };
  EXPECT_ERROR(b.cond(b.constant(true), late, late), "input cannot be called inside");
  b.unpack(b.pack({}), {ValueType::tensor(Int8, {"k"})});
  EXPECT_ERROR(b.input("z", Float32, {"k"}), "a size that the graph computes");
  EXPECT_EQ(run(x), inputs.at("x0"));
  EXPECT_ERROR(b.output("y0", x), "two outputs are named 'y0'");
}

}  // namespace
}  // namespace minitvm
