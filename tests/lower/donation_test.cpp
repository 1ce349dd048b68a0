#include <gtest/gtest.h>

#include "compile/pipeline/compilation.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/sweep.h"

#include <random>
#include "graph/model/graph.h"

namespace minitvm {
namespace {

using nn::Array;
using nn::Arrays;

constexpr int64_t kSide = 37;
constexpr size_t kInputs = 3;

Array product(const Array& a, const Array& b) { return nn::emit(ir::Contract{}, {a, b}) * 0.1; }

/// A loop that may run no step, and then hands on the memory that it was given.
Array looped(const Array& x, int64_t steps) {
  ir::Builder& b = x.builder();
  const auto test = [&](const ir::Values& v) {
    return nn::values_of({less(Array(b, v[1]), steps)});
  };
  const auto body = [&](const ir::Values& v) {
    return nn::values_of({Array(b, v[0]) * 0.5, Array(b, v[1]) + 1});
  };
  return {b, b.loop({x.value(), nn::scalar(b, 0).value()}, test, body)[0]};
}

/// Square matrices that are read in every way that could make it wrong to write over them.
Array random_step(const Arrays& known, std::mt19937& random) {
  const Array& a = known[random() % known.size()];
  const Array& b = known[random() % known.size()];
  switch (random() % 9) {
    case 0: return a + b;
    case 1: return tanh(a) * b;
    case 2: return nn::transpose(a, {1, 0});
    case 3: return nn::flip(a, {1}) - b;
    case 4: return a - product(a, b);
    case 5: return a - nn::mean(b, {1}, nn::Keep::Axes);
    case 6: return nn::cumsum(a, 0) * 0.1;
    case 7: return looped(a, static_cast<int64_t>(random() % 2));
    default: return nn::emit(ir::UpdateSlice{{1, 0}}, {a, nn::slice(b, 0, 0, 2)});
  }
}

/// With an output more than it has inputs.
ir::Module module_from(const std::function<Arrays(Arrays)>& body) {
  ir::Builder b;
  ir::Module module{.outputs = {"extra"}};
  Arrays inputs;
  for (size_t i = 0; i < kInputs; ++i) {
    inputs.emplace_back(b, b.parameter(ir::Type::tensor(DataType::Float32, {kSide, kSide})));
    module.inputs.push_back({"in" + std::to_string(i)});
    module.outputs.push_back("out" + std::to_string(i));
  }
  module.functions = moved(b.finish("main", nn::values_of(body(inputs))));
  return module;
}

std::shared_ptr<CompiledModel> compile_in_place(const ir::Module& module,
                                                const lower::Donations& donations) {
  return Compilation(graph_of(module), {.threads = 3, .tuned = false}, {}, donations).build();
}

TEST(Donation, GivesWhatTheEvaluatorGives) {
  for (const int seed : seeds(60, 2000)) {
    std::mt19937 random(seed);
    const ir::Module module = module_from([&](Arrays known) {
      for (int i = 0; i < 5; ++i) known.push_back(random_step(known, random));
      return map_each(sequence(0, kInputs + 1),
                      [&](int64_t) { return known[random() % known.size()]; });
    });
    NamedTensors inputs;
    for (const ir::Input& input : module.inputs) {
      Tensor& tensor = inputs[input.name] = Tensor(DataType::Float32, {kSide, kSide});
      for (float& x : tensor.values<float>()) x = std::normal_distribution<float>()(random);
    }
    const std::vector<Tensor> expected = ir::evaluate(module, inputs);
    // The evaluator may hand an input back.
    std::vector<Tensor> actual;
    for (const auto& [name, tensor] : inputs) {
      actual.push_back(Tensor::of(tensor.shape(), std::vector(tensor.values<float>().begin(),
                                                              tensor.values<float>().end())));
    }
    const auto views = map_each(actual, view_of);
    actual.insert(actual.begin() + 1, Tensor(DataType::Float32, {kSide, kSide}));
    minitvm_tensor output = view_of(actual[1]);

    const auto compiled = compile_in_place(module, {{0, 0}, {1, 2}, {2, 3}});
    compiled->new_context().run_in_place(views.data(), &output);
    EXPECT_TRUE(close(expected, actual)) << "seed " << seed;
  }
}

TEST(Donation, AnUpdateWithMomentumNeedsNoWorkspace) {
  const ir::Module module = module_from([](const Arrays& x) {
    const Array momentum = x[1] * 0.9 + x[2];
    return Arrays{nn::reduce_all(ScalarOp::Add, x[2]), x[0] - momentum, momentum, x[2]};
  });
  const auto compiled = compile_in_place(module, {{0, 1}, {1, 2}, {2, 3}});
  EXPECT_LT(compiled->library().api().program->info.workspace_bytes, kSide * kSide);
  EXPECT_EQ(compiled->interface().outputs.size(), 1);
}

TEST(Donation, IsPartOfTheCacheKeyAndLeavesAnExecutablesCallerAlone) {
  const ir::Module module =
      module_from([](const Arrays& x) { return Arrays{x[0], x[0] + 1, x[1], x[2]}; });
  EXPECT_EQ(compile_in_place(module, {})->interface().outputs.size(), 4);
  const auto executable = handle_to<Executable>(compile_in_place(module, {{0, 1}}));
  const Tensor zeros(DataType::Float32, {kSide, kSide});
  EXPECT_EQ(executable({zeros, zeros, zeros}).size(), 3);
  EXPECT_EQ(zeros.values<float>()[0], 0);
}

}  // namespace
}  // namespace minitvm
