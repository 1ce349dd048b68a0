#include "support/small_modules.h"

#include <gtest/gtest.h>

#include <cctype>
#include <random>

#include "graph/ir/verify.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/base/containers.h"
#include "support/base/scalar.h"
#include "support/compare.h"
#include "transform/optimize/passes.h"

namespace minitvm {
namespace {

/// Bytes take every value, and wider integers stay small enough to serve as indices.
Tensor random_elements(const ir::Type& type, size_t seed) {
  constexpr int64_t kOpenExtent = 5;
  std::mt19937 random(seed);
  Tensor tensor(type.dtype, map_each(type.shape, [&](const Dim& extent) {
                  return extent.as_constant().value_or(kOpenExtent);
                }));
  const int64_t count = type.dtype == DataType::Bool ? 2 : size_of(type.dtype) == 1 ? 256 : 4;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    set_element(tensor, i,
                is_float(type.dtype)
                    ? Scalar::from_double(type.dtype, ((random() % 4001) / 1000.0) - 2)
                    : Scalar::from_int(type.dtype, random() % count));
  }
  return tensor;
}

ir::Module swept_and_verified(const ir::Module& module) {
  ir::Module swept = optimize::remove_dead_code(module);
  ir::verify(swept);
  return swept;
}

}  // namespace

ir::Module small_module(const std::string& main) {
  ir::Module module = ir::parse("minitvm 1 function main" + main);
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    if (std::isupper(module.inputs[i].name.front()) == 0) continue;
    module.inputs[i].weight = random_elements(module.entry().signature.params[i], 1000 + i);
  }
  return optimize::specialize(module, {});
}

NamedTensors random_inputs(const ir::Module& module) {
  NamedTensors inputs;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    if (module.inputs[i].weight) continue;
    inputs.emplace(module.inputs[i].name, random_elements(module.entry().signature.params[i], i));
  }
  return inputs;
}

std::string operations_in(const ir::Module& module) {
  std::vector<std::string> names;
  for (const ir::Function& function : module.functions) {
    ir::for_each_node(function.body, [&](const ir::Node& node) {
      if (!node.is<ir::Constant, ir::Broadcast>()) names.push_back(ir::name_of(node.op));
    });
  }
  return join(names, " ");
}

std::string operand_types(const ir::Module& module, const std::string& operation) {
  std::vector<std::string> found;
  ir::for_each_node(module.entry().body, [&](const ir::Node& node) {
    if (ir::name_of(node.op) != operation) return;
    found.push_back(join(map_each(module.entry().types_of(node.operands),
                                  [](const ir::Type& type) { return ir::to_string(type); })));
  });
  return found.empty() ? "(no such node)" : found.front();
}

ir::Module with_same_bits(const ir::Module& before, const ir::Module& after) {
  const NamedTensors inputs = random_inputs(before);
  ir::Module swept = swept_and_verified(after);
  EXPECT_EQ(ir::evaluate(before, inputs), ir::evaluate(swept, inputs)) << ir::print(swept);
  return swept;
}

ir::Module with_close_results(const ir::Module& before, const ir::Module& after) {
  const NamedTensors inputs = random_inputs(before);
  ir::Module swept = swept_and_verified(after);
  EXPECT_TRUE(close(ir::evaluate(before, inputs), ir::evaluate(swept, inputs))) << ir::print(swept);
  return swept;
}

}  // namespace minitvm
