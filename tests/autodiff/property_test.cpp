// Every rule, on random programs in float64: forward mode against finite differences, reverse mode
// against forward mode, and then all of it again on the gradient program, for second derivatives.

#include <gtest/gtest.h>
#include <minitvm/executable.h>

#include <cmath>
#include <random>

#include "graph/ir/rewriter.h"
#include "graph/ir/verify.h"
#include "graph/model/graph.h"
#include "graph/nn/activation.h"
#include "graph/nn/attention.h"
#include "graph/nn/indexing.h"
#include "graph/nn/loss.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "graph/nn/window.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/random_graph.h"
#include "support/rounding_noise.h"
#include "support/sweep.h"
#include "transform/autodiff/derive.h"

namespace minitvm::ir {
namespace {

using Tensors = std::vector<Tensor>;

void widen(DataType& dtype) {
  if (is_float(dtype)) dtype = DataType::Float64;
}

void widen(Tensor& tensor) {
  if (!is_float(tensor.dtype())) return;
  Tensor wide(DataType::Float64, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) set_element(wide, i, element(tensor, i));
  tensor = wide;
}

void widen(Types& types) {
  for (Type& type : types) {
    if (type.is_tensor()) widen(type.dtype);
    widen(type.elements);
  }
}

void widen(Region& region) {
  const auto attribute = [](std::string_view, auto& value) {
    if constexpr (requires { widen(value); }) widen(value);
  };
  for (Node& node : region.nodes) {
    std::visit([&](auto& op) { op.attributes(attribute); }, node.op);
    for (Region& inner : node.regions) widen(inner);
  }
}

/// A module at a point, which gives every input.
struct Problem {
  Module module;
  NamedTensors point;
};

Problem in_float64(const RandomProgram& program, size_t set) {
  Problem problem{program.module, program.input_sets[set]};
  for (Function& function : problem.module.functions) {
    for (Types* types :
         {&function.types, &function.signature.params, &function.signature.results}) {
      widen(*types);
    }
    widen(function.body);
  }
  for (Input& input : problem.module.inputs) {
    if (input.weight) problem.point.emplace(input.name, *input.weight);
    input = {input.name};
  }
  for (auto& [name, tensor] : problem.point) widen(tensor);
  return problem;
}

enum class Mode : uint8_t { Forward, Reverse };

/// Forward mode takes a direction "dNAME" for each float input and gives the tangents. Reverse mode
/// gives the gradients of the sum of `weights_for(output) * output`.
Module derivative(const Module& module, Mode mode) {
  Module derived{module.functions, module.inputs};
  autodiff::Functions functions(
      [&](const std::string& name) { return module.function(name).signature; });
  Builder b;
  const Function& entry = module.entry();
  const Values params =
      map_each(entry.signature.params, [&](const Type& t) { return b.parameter(t); });
  Values wrt;
  Values directions;
  for (size_t i = 0; i < params.size(); ++i) {
    if (!is_float(b.dtype(params[i]))) continue;
    wrt.push_back(params[i]);
    if (mode == Mode::Reverse) continue;
    directions.push_back(b.parameter(Type(b.type(params[i]))));
    derived.inputs.push_back({"d" + module.inputs[i].name});
  }
  Values outputs = Rewriter(entry, b).splice(entry.body, params);
  std::erase_if(outputs, [&](Value y) { return !is_float(b.dtype(y)); });
  const autodiff::Optionals cotangents = map_each(outputs, [&](Value y) {
    const Value positions = b.apply(Cast{DataType::Float64}, {b.apply(Iota{product(b.shape(y))})});
    return std::optional(b.apply(Reshape{b.shape(y)}, {b.apply(Map{ScalarOp::Cos}, {positions})}));
  });
  const Values results = mode == Mode::Forward
                             ? forward(b, functions, outputs, wrt, directions).derivatives
                             : reverse(b, functions, outputs, cotangents, wrt).derivatives;
  derived.functions[0] = b.finish("main", results);
  derived.outputs =
      map_each(sequence(0, results.size()), [](int64_t i) { return std::to_string(i); });
  functions.complete(derived);
  verify(derived);
  return derived;
}

double weighted_sum(const Tensors& outputs) {
  double sum = 0;
  for (const Tensor& output : outputs) {
    for (int64_t i = 0; is_float(output.dtype()) && i < output.size(); ++i) {
      sum += std::cos(static_cast<double>(i)) * output.values<double>()[i];
    }
  }
  return sum;
}

struct Tally {
  int smooth = 0;
  int kinked = 0;
};

/// Gives the gradient as a problem of its own.
Problem check_derivatives(const Problem& problem, int seed, Tally& tally) {
  std::mt19937 random(seed);
  NamedTensors with_directions = problem.point;
  std::vector<std::string> floats;
  for (const Input& input : problem.module.inputs) {
    const Tensor& x = problem.point.at(input.name);
    if (!is_float(x.dtype())) continue;
    floats.push_back(input.name);
    Tensor& direction = with_directions["d" + input.name] = Tensor(x.dtype(), x.shape());
    for (double& d : direction.values<double>())
      d = std::uniform_real_distribution(-1.0, 1.0)(random);
  }
  const auto value_at = [&](double step) {
    NamedTensors moved_point = problem.point;
    for (const std::string& name : floats) {
      Tensor& x = moved_point[name] = Tensor(DataType::Float64, problem.point.at(name).shape());
      for (int64_t i = 0; i < x.size(); ++i) {
        x.values<double>()[i] = problem.point.at(name).values<double>()[i] +
                                (step * with_directions["d" + name].values<double>()[i]);
      }
    }
    return weighted_sum(evaluate(problem.module, moved_point));
  };

  const Problem gradient{derivative(problem.module, Mode::Reverse), problem.point};
  const Tensors gradients = evaluate(gradient.module, problem.point);
  double by_reverse = 0;
  double scale = 1;
  for (size_t k = 0; k < floats.size(); ++k) {
    for (int64_t i = 0; i < gradients[k].size(); ++i) {
      const double term =
          gradients[k].values<double>()[i] * with_directions["d" + floats[k]].values<double>()[i];
      by_reverse += term;
      scale += std::abs(term);
    }
  }
  const double by_forward =
      weighted_sum(evaluate(derivative(problem.module, Mode::Forward), with_directions));
  constexpr double kStep = 1e-6;
  const double here = value_at(0);
  const double ahead = (value_at(kStep) - here) / kStep;
  const double behind = (here - value_at(-kStep)) / kStep;
  // Inputs are drawn to make ties, where finite differences have no one answer.
  if (!(std::abs(ahead - behind) < 2e-5 * scale) || std::abs(ahead) > 1e4 * scale) {
    ++tally.kinked;
    if (std::isfinite(by_forward + by_reverse)) EXPECT_NEAR(by_reverse, by_forward, 1e-10 * scale);
    return gradient;
  }
  ++tally.smooth;
  EXPECT_NEAR(by_reverse, by_forward, 1e-10 * scale);
  EXPECT_NEAR(by_forward, (ahead + behind) / 2, 1e-5 * scale);
  return gradient;
}

/// Moves each float a little, off the ties and steps that the inputs were drawn to hit.
Problem jittered(Problem problem, int seed) {
  std::mt19937 random(seed + 1);
  for (auto& [name, x] : problem.point) {
    if (!is_float(x.dtype())) continue;
    for (double& value : x.values<double>())
      value += std::uniform_real_distribution(0.001, 0.01)(random);
  }
  return problem;
}

TEST(Derivatives, AgreeWithFiniteDifferencesAndEachOtherToSecondOrder) {
  Tally tally;
  for (const int seed : seeds(500, 5000)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    try {
      const Problem problem = jittered(in_float64(random_program(seed), seed % 3), seed);
      check_derivatives(check_derivatives(problem, seed, tally), seed + 1, tally);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  EXPECT_LE(tally.kinked * 20, tally.smooth);
}

using nn::Array;
using nn::Arrays;

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Array(const Arrays&)> formula;
};

Array indices(const Array& like, const Shape& shape, const Ints& values) {
  return nn::constant(like.builder(), Tensor::of(shape, values));
}

std::vector<Case> primitive_cases() {
  std::vector<Case> cases;
  for (int code = 0; code <= static_cast<int>(ScalarOp::MulAdd); ++code) {
    const auto op = static_cast<ScalarOp>(code);
    if (op == ScalarOp::Select || !contains(autodiff::builtin_rules(), name_of(op))) continue;
    const auto shapes = part<Shape>({{2, 3}, {3}, {2, 1}}, 0, arity(op));
    cases.push_back({std::string(name_of(op)), shapes,
                     [op](const Arrays& x) { return nn::map(op, {x.begin(), x.end()}); }});
  }
  for (const ScalarOp op : {ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min, ScalarOp::Max}) {
    cases.push_back(
        {"reduce", {{2, 3, 4}}, [op](const Arrays& x) { return reduce(op, x[0], {0, 2}); }});
  }
  using Combiner = std::optional<ScalarOp>;
  for (const Combiner op :
       std::vector<Combiner>{{}, ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min, ScalarOp::Max}) {
    cases.push_back({"scatter", {{4, 2}, {4, 2}}, [op](const Arrays& x) {
                       return scatter(x[0], {indices(x[0], {4}, {2, 0, 2, 9})}, x[1], op);
                     }});
  }
  for (const int64_t groups : {1, 2, 4}) {
    for (const int64_t stride : {1, 2}) {
      const nn::Sliding sliding{{stride, 1}, {1, 2}, {1, 0}, {2, 1}};
      cases.push_back({"conv", {{2, 4, 6, 5}, {4, 4 / groups, 3, 2}, {4}}, [=](const Arrays& x) {
                         return conv(x[0], x[1], x[2], sliding, groups);
                       }});
      cases.push_back({"conv_transpose", {{1, 4, 3, 4}, {4, 2, 3, 2}}, [=](const Arrays& x) {
                         return conv_transpose(x[0], x[1], {}, sliding, groups);
                       }});
    }
  }
  return joined(
      cases,
      {
          {"select",
           {{5}, {5}},
           [](const Arrays& x) { return where(less(x[0], x[1]), x[0] * 2, x[1]); }},
          {"slice", {{7, 2}}, [](const Arrays& x) { return slice(x[0], 0, 5, 3, -2); }},
          {"pad",
           {{3, 4}, {}},
           [](const Arrays& x) { return emit(Pad{{1, -1}, {2, 0}, {2, 1}}, x); }},
          {"concat", {{2, 1}, {2, 3}}, [](const Arrays& x) { return concat(x, 1); }},
          {"update_slice",
           {{4, 4}, {2, 3}},
           [](const Arrays& x) { return emit(UpdateSlice{{1, 0}}, x); }},
          {"unwindow",
           {{3, 2}},
           [](const Arrays& x) { return emit(Unwindow{{0}, {7}, {2}, {2}}, x); }},
          {"take",
           {{2, 3}},
           [](const Arrays& x) { return take(x[0], indices(x[0], {3}, {2, 0, 2}), 1); }},
          {"cumsum", {{3, 4}}, [](const Arrays& x) { return cumsum(x[0], 1); }},
          {"matmul", {{2, 1, 3, 4}, {3, 4, 2}}, [](const Arrays& x) { return matmul(x[0], x[1]); }},
      });
}

std::vector<Case> composite_cases() {
  const nn::Pooling pooling{{3, 2}, {{2, 1}, {1, 1}, {1, 0}, {1, 1}}};
  std::vector<Case> cases{
      {"softmax", {{3, 4}}, [](const Arrays& x) { return softmax(x[0], {0}); }},
      {"log_softmax", {{3, 4}}, [](const Arrays& x) { return log_softmax(x[0], {1}); }},
      {"log_sum_exp", {{3, 4}}, [](const Arrays& x) { return log_sum_exp(x[0], {1}); }},
      {"elu", {{9}}, [](const Arrays& x) { return elu(x[0] - 1); }},
      {"max_pool", {{1, 2, 5, 4}}, [=](const Arrays& x) { return max_pool(x[0], pooling); }},
      {"average_pool",
       {{1, 2, 5, 4}},
       [=](const Arrays& x) { return average_pool(x[0], pooling, false); }},
      {"layer_norm",
       {{3, 4}, {4}, {4}},
       [](const Arrays& x) { return layer_norm(x[0], {1}, 1e-5, x[1], x[2]); }},
      {"rms_norm", {{3, 4}, {4}}, [](const Arrays& x) { return rms_norm(x[0], {1}, 1e-5, x[1]); }},
      {"group_norm",
       {{2, 4, 3}, {4}, {4}},
       [](const Arrays& x) { return group_norm(x[0], 2, 1e-5, x[1], x[2]); }},
      {"batch_norm",
       {{2, 3, 2}, {3}, {3}, {3}, {3}},
       [](const Arrays& x) { return batch_norm(x[0], 1e-5, x[1], x[2], x[3], x[4]); }},
      {"attention",
       {{2, 3, 4}, {2, 5, 4}, {2, 5, 2}},
       [](const Arrays& x) { return attention(x[0], x[1], x[2], {}); }},
      {"cross_entropy",
       {{3, 4}},
       [](const Arrays& x) { return cross_entropy(x[0], indices(x[0], {3}, {3, 0, 1}), -100); }},
      {"checkpoint",
       {{4}, {4}},
       [](const Arrays& x) {
         Builder& b = x[0].builder();
         const auto body = [&](const Values& inside) {
           return Values{tanh(Array(b, inside[0]) * x[1]).value()};
         };
         return Array(b, autodiff::checkpoint(b, {x[0].value()}, body)[0]);
       }},
  };
  for (const auto f : {nn::relu, nn::sigmoid, nn::softplus, nn::gelu, nn::gelu_tanh, nn::mish,
                       nn::hard_swish, nn::softsign, nn::tan, nn::asin, nn::acos, nn::atan,
                       nn::sinh, nn::cosh, nn::asinh, nn::atanh}) {
    cases.push_back({"unary", {{9}}, [f](const Arrays& x) { return f(x[0] - 1); }});
  }
  return cases;
}

TEST(Derivatives, EveryRuleIsRightToSecondOrder) {
  int seed = 0;
  for (const Case& one : joined(primitive_cases(), composite_cases())) {
    SCOPED_TRACE(testing::Message() << "case " << ++seed << ", " << one.name);
    std::mt19937 random(seed);
    Problem problem{{.outputs = {"y"}}};
    Builder b;
    const Arrays operands = map_each(one.shapes, [&](const Shape& shape) {
      const Input& input =
          problem.module.inputs.emplace_back(Input{"x" + std::to_string(problem.point.size())});
      Tensor& x = problem.point[input.name] = Tensor(DataType::Float64, shape);
      for (double& value : x.values<double>())
        value = std::uniform_real_distribution(0.3, 1.7)(random);
      return Array(b, b.parameter(Type::tensor(x.dtype(), to_dims(shape))));
    });
    // The sine gives a linear operation a second derivative, and its transpose a cotangent that
    // varies.
    problem.module.functions.push_back(b.finish("main", {sin(one.formula(operands)).value()}));

    Tally tally;
    const Problem gradient = check_derivatives(problem, seed, tally);
    check_derivatives(gradient, seed + 1, tally);
    EXPECT_EQ(tally.smooth, 2);
    EXPECT_TRUE(close(evaluate(gradient.module, problem.point),
                      compile(graph_of(gradient.module)).run(problem.point)));
  }
}

TEST(Derivatives, CompileToWhatTheyEvaluateTo) {
  int all_noise = 0;
  const std::vector<int> chosen = seeds(100, 2000);
  for (const int seed : chosen) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    try {
      const Problem problem = jittered(in_float64(random_program(seed), seed % 3), seed);
      Module module = derivative(problem.module, Mode::Reverse);
      if (seed % 4 == 0) module = derivative(module, Mode::Reverse);
      const std::vector<Tensor> expected = evaluate(module, problem.point);
      const std::vector<Tensor> actual = compile(graph_of(module)).run(problem.point);
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < expected.size(); ++i) {
        const auto agrees = close(expected[i], actual[i]);
        if (agrees) continue;
        // A well-conditioned program can have a derivative whose terms all cancel.
        EXPECT_FALSE(close(expected[i], evaluate(with_rounding_noise(module), problem.point)[i]))
            << "output " << i << ": " << agrees.message();
        ++all_noise;
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  EXPECT_LE(all_noise, std::ssize(chosen) / 100);
}

}  // namespace
}  // namespace minitvm::ir
