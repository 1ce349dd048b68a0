#include <minitvm/minitvm.h>

#include "graph/model/graph.h"
#include "graph/text/text.h"
#include "support/compare.h"
#include "support/errors.h"

namespace minitvm::autodiff {
namespace {

using enum DataType;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;

Tensor row(const std::vector<double>& values) { return Tensor::of({std::ssize(values)}, values); }
Tensor number(double value) { return Tensor::of<double>({}, {value}); }

std::vector<std::string> names(const std::vector<TensorInfo>& infos) {
  return map_each(infos, std::mem_fn(&TensorInfo::name));
}

Tensors run(const Graph& graph, const NamedTensors& inputs) { return compile(graph).run(inputs); }

// ---- Batches and Jacobians

TEST(Vmap, MapsAnyAxisAndSharesTheRest) {
  GraphBuilder b;
  const Value columns = b.constant(Tensor::of<double>({2, 3}, {1, 2, 3, 4, 5, 6}));
  const Value scale = b.constant(row({10, 100}));
  const auto slope = [](const Values& x) { return gradient(sum(x[0] * x[0] * x[1]), {x[0]}); };
  const Values slopes = vmap(b, {columns, scale}, slope, {.in_axes = {1, std::nullopt}});
  EXPECT_EQ(evaluate(slopes)[0], Tensor::of<double>({3, 2}, {20, 800, 40, 1000, 60, 1200}));
}

TEST(Jacobian, HasTheOutputsAxesFirst) {
  GraphBuilder b;
  const Value x = b.input("x", Float64, {"n"});
  const Value y = concat({x * x, reshape(prod(x), {1})}, 0);
  EXPECT_THAT(evaluate({jacobian(y, x), hessian(sum(x * x * x), x)}, {{"x", row({2, 3})}}),
              ElementsAre(Tensor::of<double>({3, 2}, {4, 0, 0, 6, 3, 2}),
                          Tensor::of<double>({2, 2}, {12, 0, 0, 18})));
}

// ---- Graphs

/// cubes = sum(w * x^3) and twice = 2 * x. `twin` equals `w`, and `idle` is unused.
Graph cubic() {
  GraphBuilder b;
  const Value x = b.input("x", Float64, {"n"});
  b.input("count", Int64, {});
  b.input("idle", Float64, {2});
  const Value w = b.weight("w", number(2));
  b.output("cubes", sum(w * x * x * x));
  b.output("twice", x * b.weight("twin", number(2)));
  return b.build();
}

NamedTensors cubic_inputs(NamedTensors more = {}) {
  more.insert({{"x", row({1, 2})}, {"count", Tensor(Int64, {})}, {"idle", row({5, 5})}});
  return more;
}

TEST(GradientOfGraph, IsByEveryFloatInputOfTheFirstOutput) {
  const Graph graph = gradient(cubic());
  EXPECT_THAT(names(graph.outputs()), ElementsAre("cubes", "twice", "grad_x", "grad_idle"));
  EXPECT_EQ(run(graph, cubic_inputs()),
            (Tensors{number(18), row({2, 4}), row({6, 24}), row({0, 0})}));
}

TEST(GradientOfGraph, KeepsEqualWeightsApartAndLetsThemVary) {
  const Graph graph = gradient(cubic(), {.wrt = {"twin", "w", "x"}, .of = {"cubes", "twice"}});
  EXPECT_THAT(names(graph.inputs()), ElementsAre("x", "count", "idle"));
  EXPECT_EQ(part(run(graph, cubic_inputs()), 2), (Tensors{number(3), number(9), row({8, 26})}));
  EXPECT_EQ(run(graph, cubic_inputs({{"w", number(1)}})).back(), row({5, 14}));
}

TEST(GradientOfGraph, TakesCotangentsAndTangents) {
  const Graph backward = vjp(cubic(), {.wrt = {"x", "twin"}, .of = {"twice"}});
  EXPECT_EQ(part(run(backward, cubic_inputs({{"cotangent_twice", row({10, 100})}})), 2),
            (Tensors{row({20, 200}), number(210)}));

  const NamedTensors along = cubic_inputs({{"tangent_x", row({1, 10})}, {"tangent_w", number(3)}});
  const Graph forward = jvp(cubic(), {.wrt = {"x", "w"}, .of = {"twice", "cubes"}});
  EXPECT_THAT(names(forward.outputs()),
              ElementsAre("cubes", "twice", "tangent_twice", "tangent_cubes"));
  EXPECT_EQ(part(run(forward, along), 2), (Tensors{row({2, 20}), number(246 + 27)}));

  EXPECT_EQ(part(run(hvp(cubic(), {.wrt = {"x", "w"}}), along), 2),
            (Tensors{row({6, 24}), number(9), row({12 + 9, 240 + 36}), number(3 + 120)}));
}

TEST(GradientOfGraph, CanBeSavedAndDifferentiatedAgain) {
  Graph graph = cubic();
  std::string of = "cubes";
  for (const Tensor& expected : {row({6, 24}), row({12, 24}), row({12, 12}), row({0, 0})}) {
    graph = graph_of(ir::parse(gradient(graph, {.wrt = {"x"}, .of = {of}}).text()));
    of = graph.outputs().back().name;
    EXPECT_EQ(run(graph, cubic_inputs()).back(), expected) << of;
  }
  EXPECT_EQ(of, "grad_x_4");
}

TEST(GradientOfGraph, HasNoDeadCode) {
  GraphBuilder b;
  const Value x = b.input("x", Float64, {3});
  softmax(cos(x));
  b.output("y", b.scan({x}, {x}, [](const Values& p) { return Values{tanh(p[0] * p[1])}; })[0]);
  const Graph graph = gradient(b.build());
  int scans = 0;
  ir::for_each_node(module_of(graph).entry().body,
                    [&](const ir::Node& node) { scans += node.is<ir::Scan>() ? 1 : 0; });
  EXPECT_EQ(scans, 2);
  EXPECT_THAT(graph.text(), Not(HasSubstr("cos ")));
}

TEST(GradientOfGraph, ChecksACotangentWhoseSizeDependsOnTheData) {
  GraphBuilder b;
  const Value x = b.input("x", Float64, {2});
  b.output("y", b.cond(
                    greater(sum(x), 0), [&] { return Values{concat({x, x * x}, 0)}; },
                    [&] { return Values{x}; })[0]);
  const Executable model = compile(vjp(b.build()));
  EXPECT_EQ(model({row({1, 3}), row({1, 2, 3, 4})})[1], row({7, 26}));
  EXPECT_EQ(model({row({1, -3}), row({5, 6})})[1], row({5, 6}));
  EXPECT_ERROR(model({row({1, 3}), row({5, 6})}), "extents [2], and its value [4]");
}

TEST(GradientOfGraph, RefusesWrongNames) {
  EXPECT_ERROR(gradient(cubic(), {.wrt = {"z"}}), "'z'; it has 'x', 'idle', 'w', 'twin'");
  EXPECT_ERROR(gradient(cubic(), {.of = {"x"}}), "'x'; it has 'cubes', 'twice'");
  EXPECT_ERROR(gradient(cubic(), {.wrt = {"count"}}), "'count' is int64[]");
  EXPECT_ERROR(gradient(cubic(), {.wrt = {"x", "x"}}), "'x' is chosen twice");
  EXPECT_ERROR(gradient(cubic(), {.function = "g"}), "no function named 'g'");
}

// ---- Functions

TEST(GradientOfFunction, OfTheTextFormTakesTuplesApart) {
  const Graph graph = graph_of(ir::parse(R"(minitvm 1
    function main(%x: float64[]) { return %x as y }
    function f(%p: (float64[n], (int64[], float64[n])), %unused: float64[])
        -> ((float64[n], int64[]), float64[n]) {
      %a = element %p {index=0}
      %inner = element %p {index=1}
      %k = element %inner {index=0}
      %b = element %inner {index=1}
      %ab = mul %a, %b
      %first = tuple %ab, %k
      return %first, %a
    })"));
  const NamedTensors inputs{{"arg0.0", row({1, 2})},
                            {"arg0.1.0", Tensor(Int64, {})},
                            {"arg0.1.1", row({3, 4})},
                            {"arg1", number(7)}};
  const Graph all = gradient(graph, {.function = "f"});
  EXPECT_THAT(names(all.outputs()), ElementsAre("result0.0", "result0.1", "result1", "grad_arg0.0",
                                                "grad_arg0.1.1", "grad_arg1"));
  EXPECT_EQ(part(run(all, inputs), 3), (Tensors{row({3, 4}), row({1, 2}), number(0)}));
  const Graph chosen = gradient(graph, {.wrt = {"arg0"}, .of = {"result1"}, .function = "f"});
  EXPECT_EQ(part(run(chosen, inputs), 3), (Tensors{row({1, 1}), row({0, 0})}));
}

TEST(GradientOfFunction, OfABuilderRecursesAndKeepsTuples) {
  GraphBuilder b;
  const ValueType real = ValueType::tensor(Float64, {});
  // power(n, (a, x)) = a * x^n
  b.declare("power", {ValueType::tensor(Int64, {}), ValueType::tuple({real, real})}, {real});
  gradient(b, "power", "slope");
  gradient(b, "slope", "curvature", {.of = {1}, .takes_cotangents = true});
  b.define("power", [&](const Values& p) {
    return b.cond(
        equal(p[0], 0), [&] { return Values{b.element(p[1], 0)}; },
        [&] { return Values{b.call("power", {p[0] - 1, p[1]})[0] * b.element(p[1], 1)}; });
  });
  const Values arguments{b.constant(int64_t{3}), b.tuple({b.constant(5.0), b.constant(2.0)})};
  const Values first = b.call("slope", arguments);
  const Value by_x = b.tuple({b.constant(0.0), b.constant(1.0)});
  const Value second = b.call("curvature", joined(arguments, {by_x}))[2];
  EXPECT_EQ(evaluate({first[0], b.element(first[1], 0), b.element(first[1], 1),
                      b.element(second, 0), b.element(second, 1)}),
            (Tensors{number(40), number(8), number(60), number(12), number(60)}));

  EXPECT_ERROR(gradient(b, "power", "slope"), "already is a function named 'slope'");
  EXPECT_ERROR(gradient(b, "power", "g", {.wrt = {0}}), "argument 0 of 'power' is int64[]");
  EXPECT_ERROR(gradient(b, "power", "g", {.of = {1}}), "'power' has no result 1");
}

TEST(GradientOfFunction, ListsWhatIsMissingInsideCalls) {
  GraphBuilder b;
  const ValueType real = ValueType::tensor(Float64, {});
  // Only the first argument is quantized, and the second becomes that by recursion.
  b.declare("swap", {real, real}, {real});
  b.declare("outer", {real, real}, {real});
  b.define("swap", [&](const Values& p) {
    return b.cond(
        less(p[0], p[1]), [&] { return b.call("swap", {p[1], p[0]}); },
        [&] {
          return named_operation("quantize", {p[0]},
                                 [](const Values& q) { return Values{round(q[0])}; });
        });
  });
  b.define("outer", [&](const Values& p) { return b.call("swap", p); });
  const Values inputs{b.input("x", Float64, {}), b.input("y", Float64, {})};
  b.output("z", b.call("outer", inputs)[0] + b.input("bias", Float64, {}));
  EXPECT_THAT(missing_gradients(b.build(), {.wrt = {"y"}}), ElementsAre("quantize"));
  EXPECT_THAT(missing_gradients(b.build(), {.wrt = {"bias"}}), ElementsAre());
  EXPECT_ERROR(gradient(b.build(), {.wrt = {"y"}}), "no derivative: quantize");
}

// ---- Values

class OfValues : public testing::Test {
 protected:
  Tensors at(const Values& values) const { return evaluate(values, {{"x", row({1, 2})}}); }
  Value constant(const std::vector<double>& values) { return b.constant(row(values)); }

  GraphBuilder b;
  Value x = b.input("x", Float64, {"n"});
};

TEST_F(OfValues, ModesNest) {
  const Value y = x * x * x;
  const Value v = constant({1, 10});
  const Value slope = gradient(y, {x})[0];
  EXPECT_EQ(at({slope, vjp({y}, {x}, {v}).derivatives[0], jvp({y}, {x}, {v}).outputs[0],
                jvp({slope}, {x}, {v}).derivatives[0], hvp(y, {x}, {x})[0],
                gradient(gradient(slope, {x})[0], {x})[0]}),
            (Tensors{row({3, 12}), row({3, 120}), row({1, 8}), row({6, 120}), row({6, 24}),
                     row({6, 6})}));
}

// With h = 2x and y = h^3, the gradient by x is 6h^2 and the one by h is 3h^2.
TEST_F(OfValues, SecondDerivativesByAnIntermediateValue) {
  const Value h = 2 * x;
  const Value y = h * h * h;
  const Value v = constant({1, 10});
  const Values both = gradient(y, {x, h});
  for (const Value& slope :
       {both[0], gradient(y, {x})[0], vjp({y}, {x}, {x * 0 + 1}).derivatives[0],
        jvp({y}, {x}, {constant({1, 1})}).derivatives[0]}) {
    EXPECT_EQ(at({gradient(slope, {h})[0], vjp({slope}, {h}, {v}).derivatives[0],
                  jvp({slope}, {h}, {v}).derivatives[0], gradient(slope, {x})[0]}),
              (Tensors{row({24, 48}), row({24, 480}), row({24, 480}), row({48, 96})}));
  }
  EXPECT_EQ(at(gradient(both[0], {x, h})), (Tensors{row({48, 96}), row({24, 48})}));
  EXPECT_EQ(at(gradient(both[1], {x, h})), (Tensors{row({24, 48}), row({12, 24})}));
  EXPECT_EQ(at(gradient(gradient(both[0], {x})[0], {h})), Tensors{row({24, 24})});
  EXPECT_EQ(at(gradient(y, {h})), Tensors{row({12, 48})});
}

TEST_F(OfValues, ReturnedOutputsDependOnTheIntermediateValues) {
  const Value h = 2 * x;
  for (const Derivatives& made : {vjp({h * h}, {x}, {x}), jvp({h * h}, {x}, {x})}) {
    EXPECT_EQ(at(gradient(made.outputs[0], {h})), Tensors{row({4, 8})});
  }
}

TEST_F(OfValues, SecondDerivativesByTheResultOfAnyRegion) {
  const auto twice = [](const Values& p) { return Values{2 * p[0]}; };
  const auto is_small = [](const Values& p) { return less(sum(p[0]), 5); };
  const Value doubled = 2 * x;
  const auto with_square = [](const Values& p) {
    const Value first = 2 * p[0];
    return Values{first, first * first};
  };
  const Values pair = named_operation("pair", {x}, with_square);
  // Each h equals 2x. The term beside it depends on x and not on h.
  const std::vector<std::pair<Value, Value>> cases{
      {b.scan({x}, {b.iota(1)}, twice)[0], x},
      {b.while_loop({x}, is_small, twice)[0], x},
      {b.cond(
           is_small({x}), [&] { return twice({x}); }, [&] { return Values{x}; })[0],
       x},
      {b.function({x.type()}, std::nullopt,
                  [&](const auto&, const Values& p) { return twice(p); })({x})[0],
       x},
      {checkpoint({x}, twice)[0], x},
      {named_operation("same", {doubled}, std::identity())[0], doubled * doubled},
      {pair[0], pair[1]}};
  for (const auto& [h, beside] : cases) {
    const Value y = h * h * h + beside;
    const Value ones = constant({1, 1});
    for (const Value& slope : {gradient(y, {x})[0], jvp({y}, {x}, {ones}).derivatives[0]}) {
      EXPECT_EQ(at({gradient(slope, {h})[0], jvp({slope}, {h}, {ones}).derivatives[0]}),
                Tensors(2, row({24, 48})));
    }
  }
}

TEST_F(OfValues, SecondDerivativesReachIntoTheBodyThatTookTheFirst) {
  // The loop's result has a length that is known only at run time.
  const auto grow = [](const Values& p) { return Values{concat({p[0], p[0]}, 0)}; };
  const Value repeated = b.scan({x}, {b.iota(1)}, grow)[0];
  const Value h = 2 * repeated;
  const Value y = sum(h * h * h);
  const Value ones = constant({1, 1});
  const auto in_a_branch = [&](const std::function<Value()>& slope) {
    return b.cond(
        greater(sum(x), 0), [&] { return Values{sum(slope())}; }, [&] { return Values{y}; })[0];
  };
  for (const Value& slope :
       {in_a_branch([&] { return gradient(y, {x})[0]; }),
        in_a_branch([&] { return jvp({y}, {x}, {ones}).derivatives[0]; }), gradient(y, {x})[0]}) {
    EXPECT_EQ(at(gradient(slope, {h, repeated, x})),
              (Tensors{row({24, 48, 24, 48}), row({48, 96, 48, 96}), row({96, 192})}));
    EXPECT_EQ(at(gradient(gradient(slope, {x})[0], {h})), Tensors{row({24, 24, 24, 24})});
  }
}

TEST_F(OfValues, StopsAndCheckpoints) {
  const Value kept = checkpoint({x}, [&](const Values& p) { return Values{p[0] * p[0] * x}; })[0];
  EXPECT_EQ(at({gradient(x * stop_gradient(x), {x})[0], gradient(kept, {x})[0]}),
            (Tensors{row({1, 2}), row({3, 12})}));
}

TEST_F(OfValues, RefusesWhatDoesNotFit) {
  EXPECT_ERROR(gradient(x, {cast(x, Int32)}), "only floats have derivatives");
  EXPECT_ERROR(gradient(cast(x, Int32), {x}), "only floats have derivatives");
  EXPECT_ERROR(vjp({x}, {x}, {}), "0 cotangents for 1");
  EXPECT_ERROR(jvp({x}, {x}, {sum(x)}), "tangent is float64[], and its value is float64[n]");
  GraphBuilder other;
  EXPECT_ERROR(gradient(x, {other.constant(1.0)}), "another builder");
}

// ---- Users' rules

/// Gives `count` copies of ten times the output's gradient.
class Tenfold : public GradientComputer {
 public:
  explicit Tenfold(size_t count = 1) : count_(count) {}
  Values compute_gradient(const Value& /*output*/, const Value& output_gradient,
                          const Values& /*inputs*/) const override {
    return {count_, output_gradient * 10};
  }

 private:
  size_t count_;
};

GradientRegistry with_rule(const std::string& operation, size_t count = 1) {
  GradientRegistry registry;
  registry.register_gradient(operation, std::make_shared<Tenfold>(count));
  return registry;
}

TEST_F(OfValues, ARuleAppliesOnlyWhereItsRegistryIsPassed) {
  b.declare("f", {x.type()}, {x.type()});
  b.define("f", [](const Values& p) { return Values{relu(p[0])}; });
  const Value y = relu(x) + b.call("f", {x})[0];
  EXPECT_EQ(at({gradient(y, {x}, with_rule("relu"))[0], gradient(y, {x})[0]}),
            (Tensors{row({20, 20}), row({2, 2})}));
  b.output("y", y);
  EXPECT_EQ(run(gradient(b.build(), {.registry = with_rule("relu")}), {{"x", row({1, 2})}})[1],
            row({20, 20}));
  EXPECT_ERROR(jvp(b.build(), {.registry = with_rule("relu")}), "forward mode");
}

TEST_F(OfValues, AHessianIncludesAnIntermediateValue) {
  const Value h = 2 * x;
  const Value y = h * h * h;
  const Values along{constant({1, 0}), constant({0, 1})};
  const Tensors expected{row({48, 48}), row({24, 24})};
  EXPECT_EQ(at(hvp(y, {x, h}, along)), expected);
  // With any rule, the product is taken by reverse mode twice.
  EXPECT_EQ(at(hvp(y, {x, h}, along, with_rule("relu"))), expected);
}

TEST_F(OfValues, ANamedOperationTakesARule) {
  const Value y =
      named_operation("snap", {x}, [](const Values& p) { return Values{round(p[0])}; })[0];
  EXPECT_EQ(
      at({gradient(y * y, {x}, with_rule("snap"))[0], hvp(y * y, {x}, {x}, with_rule("snap"))[0]}),
      (Tensors{row({20, 40}), row({200, 400})}));
  EXPECT_ERROR(named_operation("leak", {y}, [&](const Values&) { return Values{x}; }), "no input");
}

TEST_F(OfValues, AWrongRuleIsNamed) {
  EXPECT_ERROR(gradient(tanh(x), {x}, with_rule("tanh", 2)), "'tanh' must give one gradient");
  EXPECT_ERROR(gradient(sum(x), {x}, with_rule("reduce")), "'reduce' is float64[], and");
  EXPECT_ERROR(GradientRegistry().register_gradient("tanh", nullptr), "null");
  EXPECT_EQ(at({x + 1})[0], row({2, 3}));  // the builder is still whole
}

TEST_F(OfValues, ARegistryListsAndAppliesItsRules) {
  const GradientRegistry builtin;
  GradientRegistry extended = builtin;
  extended.register_gradient("snap", std::make_shared<Tenfold>());
  EXPECT_THAT(builtin.list_supported_operations(), testing::IsSupersetOf({"mul", "conv", "tanh"}));
  EXPECT_THAT(builtin.list_supported_operations(), Not(Contains("snap")));
  EXPECT_THAT(extended.list_supported_operations(), Contains("snap"));

  const Value g = constant({1, 10});
  const Value square = x * x;
  EXPECT_EQ(at(extended.compute_gradient("snap", x, g, {x})), Tensors{row({10, 100})});
  EXPECT_EQ(at(builtin.compute_gradient("relu", relu(x), g, {x})), Tensors{row({1, 10})});
  EXPECT_EQ(at(builtin.compute_gradient("mul", x * square, g, {x, square})),
            (Tensors{row({1, 40}), row({1, 20})}));
  EXPECT_ERROR(builtin.compute_gradient("snap", x, g, {x}), "no gradient rule");
}

// ---- The engine

class Engine : public OfValues {
 protected:
  Engine() { context.set_requires_grad(x); }
  Tensor gradient_of(const Value& value) const {
    return at({context.get_gradient(value).value()})[0];
  }

  AutoDiffContext context{b};
  BackwardEngine engine{context};
};

TEST_F(Engine, Accumulates) {
  EXPECT_TRUE(context.is_grad_enabled());
  EXPECT_FALSE(context.get_gradient(x));
  engine.backward(sum(x * x));
  EXPECT_EQ(gradient_of(x), row({2, 4}));
  engine.backward(x * 3, constant({1, 10}));
  EXPECT_EQ(gradient_of(x), row({5, 34}));

  context.set_gradient(x, constant({100, 100}));
  engine.backward(x);
  EXPECT_EQ(gradient_of(x), row({101, 101}));
  context.clear_gradient(x);
  EXPECT_FALSE(context.get_gradient(x));
  EXPECT_ERROR(context.set_gradient(x, sum(x)), "its value is float64[n]");
}

TEST_F(Engine, DifferentiatesAGradientByAMarkedIntermediateValue) {
  const Value h = 2 * x;
  context.set_requires_grad(h);
  engine.backward(h * h * h);
  const Value slope = context.get_gradient(x).value();
  EXPECT_EQ(at(engine.compute_gradients(slope, {h})), Tensors{row({24, 48})});
  context.clear_gradients();
  engine.backward(slope);
  EXPECT_EQ(gradient_of(h), row({24, 48}));
  EXPECT_EQ(gradient_of(x), row({48, 96}));
}

TEST_F(Engine, GivesGradientsToMarkedValuesAlone) {
  const Value w = b.weight("w", number(3));
  const Value idle = b.weight("idle", number(3));
  const Value hidden = x * w;
  context.set_requires_grad(hidden);
  context.set_requires_grad(idle);
  EXPECT_FALSE(context.requires_grad(w * 2));
  EXPECT_FALSE(context.requires_grad(cast(cast(x, Int32), Float64)));
  EXPECT_TRUE(context.requires_grad(hidden + 1));
  EXPECT_ERROR(context.set_requires_grad(hidden + 1, false), "stop_gradient");
  EXPECT_ERROR(context.set_requires_grad(cast(x, Int32)), "only floats");
  EXPECT_ERROR(engine.backward(w * 2), "does not depend");

  engine.backward(hidden * hidden);
  EXPECT_EQ(gradient_of(hidden), row({6, 12}));
  EXPECT_EQ(gradient_of(x), row({18, 36}));
  EXPECT_FALSE(context.get_gradient(w));
  EXPECT_FALSE(context.get_gradient(idle));
  context.clear_gradients();
  EXPECT_FALSE(context.get_gradient(hidden));
}

TEST_F(Engine, GoesThroughValuesOnceUnlessTheyAreRetained) {
  const Value shared = x * x;
  EXPECT_FALSE(context.retain_graph());
  context.set_retain_graph(true);
  engine.backward(shared);
  context.set_retain_graph(false);
  engine.backward(shared);
  EXPECT_ERROR(engine.backward(shared), "retain_graph");
  EXPECT_ERROR(engine.backward(shared + x), "retain_graph");
  EXPECT_EQ(gradient_of(x), row({4, 8}));
  engine.backward(stop_gradient(shared) * x);
  EXPECT_EQ(gradient_of(x), row({5, 12}));
}

TEST_F(Engine, TakesSeveralLossesThatShareValues) {
  const Value shared = x * x;
  EXPECT_ERROR(engine.backward_batch({shared, x}, {x}), "1 output gradients for 2 losses");
  engine.backward_batch({sum(shared), shared * x, shared, shared},
                        {std::nullopt, constant({1, 10}), std::nullopt, std::nullopt});
  EXPECT_EQ(gradient_of(x), row({6 + 3, 12 + 120}));
}

TEST_F(Engine, AGuardMakesConstantsAndRestores) {
  std::optional<Value> frozen;
  {
    const NoGradGuard outer(context);
    {
      const NoGradGuard inner(context);
    }
    EXPECT_FALSE(context.is_grad_enabled());
    frozen = b.while_loop(
        {x}, [](const Values& p) { return less(sum(p[0]), 10); },
        [&](const Values& p) { return Values{p[0] * x}; })[0];
  }
  EXPECT_TRUE(context.is_grad_enabled());
  EXPECT_FALSE(context.requires_grad(*frozen));
  engine.backward(*frozen * x);
  EXPECT_EQ(gradient_of(x), row({1, 16}));
}

TEST_F(Engine, ComputesWithoutAccumulating) {
  const Value loss = sum(x * x * x);
  const Value slope = engine.compute_gradients(loss, {x})[0];
  EXPECT_EQ(at({slope, engine.compute_gradients(slope, {x}, constant({1, 10}))[0],
                engine.compute_hessian_vector_product(loss, {x}, {constant({1, 10})})[0]}),
            (Tensors{row({3, 12}), row({6, 120}), row({6, 120})}));
  EXPECT_FALSE(context.get_gradient(x));
  engine.backward(sum(slope));
  EXPECT_EQ(gradient_of(x), row({6, 12}));
}

TEST_F(Engine, StaysInItsOwnBodyAndBuilder) {
  const auto arm = [&] {
    engine.backward(x);
    return Values{x};
  };
  EXPECT_ERROR(b.cond(b.constant(true), arm, arm), "the body in which its context was made");
  GraphBuilder other;
  EXPECT_ERROR(engine.backward(other.constant(1.0)), "another builder");
}

}  // namespace
}  // namespace minitvm::autodiff
