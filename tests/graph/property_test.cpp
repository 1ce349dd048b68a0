#include <set>

#include "graph/ir/rewriter.h"
#include "graph/ir/verify.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/compare.h"
#include "support/random_graph.h"

namespace minitvm::ir {
namespace {

constexpr int kSeeds = 400;

const std::vector<RandomProgram>& programs() {
  static const auto all = map_each(
      sequence(0, kSeeds), [](int64_t seed) { return random_program(static_cast<int>(seed)); });
  return all;
}

void expect_same_meaning(const RandomProgram& program, const Module& other) {
  for (const NamedTensors& inputs : program.input_sets) {
    ASSERT_EQ(evaluate(program.module, inputs), evaluate(other, inputs)) << print(program.module);
  }
}

TEST(RandomPrograms, HoldEveryOperationAndType) {
  std::set<size_t> ops;
  std::set<ScalarOp> scalar_ops;
  std::set<DataType> dtypes;
  for (const RandomProgram& program : programs()) {
    const Function& entry = program.module.entry();
    for_each_node(entry.body, [&](const Node& node) {
      ops.insert(node.op.index());
      if (const auto* map = node.as<Map>()) scalar_ops.insert(map->op);
    });
    for (const Type& type : entry.signature.results) dtypes.insert(type.dtype);
  }
  EXPECT_EQ(ops.size(), std::variant_size_v<Op>);
  EXPECT_EQ(scalar_ops.size(), static_cast<size_t>(ScalarOp::MulAdd) + 1);
  EXPECT_EQ(dtypes.size(), kDataTypes.size());
}

TEST(RandomPrograms, AreWellFormed) {
  for (const RandomProgram& program : programs()) {
    ASSERT_NO_THROW(verify(program.module)) << print(program.module, Elements::Digest);
  }
}

TEST(RandomPrograms, SurviveTheTextForm) {
  for (const RandomProgram& program : programs()) {
    const std::string text = print(program.module);
    Module parsed;
    ASSERT_NO_THROW(parsed = parse(text)) << print(program.module, Elements::Digest);
    ASSERT_EQ(print(parsed), text);
    expect_same_meaning(program, parsed);
  }
}

TEST(RandomPrograms, SurviveARewriteThatChangesNothing) {
  for (const RandomProgram& program : programs()) {
    Module copy = program.module;
    for (Function& function : copy.functions) function = rewrite(function, &Rewriter::copy);
    ASSERT_NO_THROW(verify(copy)) << print(copy, Elements::Digest);
    expect_same_meaning(program, copy);
  }
}

TEST(RandomPrograms, SurviveFixingTheirShapes) {
  for (const RandomProgram& program : programs()) {
    const Function& entry = program.module.entry();
    for (const NamedTensors& inputs : program.input_sets) {
      Builder b;
      const Values params = map_each(program.module.inputs, [&](const Input& input) {
        const Tensor& tensor = input.weight ? *input.weight : inputs.at(input.name);
        return b.parameter(Type::tensor(tensor.dtype(), to_dims(tensor.shape())));
      });
      Module fixed = program.module;
      fixed.functions[0] = b.finish("main", Rewriter(entry, b).splice(entry.body, params));
      ASSERT_NO_THROW(verify(fixed)) << print(fixed, Elements::Digest);
      ASSERT_EQ(evaluate(program.module, inputs), evaluate(fixed, inputs));
    }
  }
}

}  // namespace
}  // namespace minitvm::ir
