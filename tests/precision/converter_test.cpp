#include <gtest/gtest.h>
#include <minitvm/precision.h>

#include "graph/ir/verify.h"
#include "graph/model/graph.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/base/conversion.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/random_graph.h"
#include "support/sweep.h"

namespace minitvm::precision {
namespace {

using enum DataType;

constexpr std::string_view kTwoSums = R"(minitvm 1
function main(%x: float32[2], %w: float32[2] = [1, 0.1]) {
  %a = add %x, %w  from "first"
  %b = add %a, %w  from "second"
  %c = log %b  from "third"
  return %c
})";

TEST(Converter, ANodeHintOutranksAnOperationHintWhichOutranksThePolicy) {
  const Graph graph = graph_of(ir::parse(kTwoSums));
  MixedPrecisionConverter converter(PrecisionConfig::named("fp16"));
  const auto types = [&] {
    return map_each(std::array{"first", "second", "third"}, [&](std::string_view node) {
      return converter.get_recommended_precision(graph, node);
    });
  };
  EXPECT_EQ(types(), (std::vector{Float16, Float16, Float32}));
  converter.set_operation_precision("Add", Float32);
  converter.set_operation_precision("Log", BFloat16);
  EXPECT_EQ(types(), (std::vector{Float32, Float32, BFloat16}));
  converter.set_node_precision("second", Float16);
  converter.set_node_precision("third", Float32);
  EXPECT_EQ(types(), (std::vector{Float32, Float16, Float32}));
  EXPECT_EQ(converter.get_recommended_precision("Add"), Float32);
  EXPECT_TRUE(converter.is_fp16_safe("Add"));
}

TEST(Converter, RefusesWhatMakesNoSense) {
  const Graph graph = graph_of(ir::parse(kTwoSums));
  EXPECT_ERROR(PrecisionConfig::named("half"), "unknown precision 'half'");
  EXPECT_ERROR(MixedPrecisionConverter({.narrow_type = Int8}), "float16 or bfloat16, not int8");
  EXPECT_ERROR(MixedPrecisionConverter({.tolerance = 0}), "tolerance must be positive");
  EXPECT_ERROR(MixedPrecisionConverter({.loss_scale = -1}), "loss scale must be positive");
  MixedPrecisionConverter converter;
  EXPECT_ERROR(converter.set_operation_precision("Add", Float64), "not float64");
  converter.set_node_precision("fourth", Float16);
  EXPECT_ERROR(converter.convert_graph(graph), "no node named 'fourth'");
}

/// So that `close` allows for a rounding that falls the other way.
std::vector<Tensor> rounded(const std::vector<Tensor>& tensors, DataType type) {
  return map_each(tensors,
                  [&](const Tensor& x) { return x.dtype() == Float32 ? converted(x, type) : x; });
}

TEST(Converter, RandomProgramsKeepTheirSignaturesAndCompileToWhatTheyMean) {
  for (const int seed : seeds(60, 2000)) {
    SCOPED_TRACE(seed);
    const ir::RandomProgram program = ir::random_program(seed);
    const Graph graph = graph_of(program.module);
    PrecisionConfig config = PrecisionConfig::named(seed % 2 == 0 ? "fp16" : "bf16");
    const Graph converted = MixedPrecisionConverter(config).convert_graph(graph);
    config.master_weights = true;
    const Graph with_masters = MixedPrecisionConverter(config).convert_graph(graph);
    ir::verify(module_of(converted));
    ir::verify(module_of(with_masters));
    EXPECT_EQ(module_of(with_masters).entry().signature.params,
              module_of(graph).entry().signature.params);
    EXPECT_TRUE(ir::same_structure(module_of(converted).entry().signature.results,
                                   module_of(graph).entry().signature.results));

    const NamedTensors& inputs = program.input_sets.back();
    const std::vector<Tensor> expected = ir::evaluate(module_of(converted), inputs);
    EXPECT_EQ(ir::evaluate(module_of(with_masters), inputs), expected);
    EXPECT_TRUE(close(rounded(expected, config.narrow_type),
                      rounded(compile(converted).run(inputs), config.narrow_type)));
  }
}

TEST(Converter, AnOverflowEndsTheRunAndNamesItsNode) {
  const Graph graph = graph_of(ir::parse(R"(minitvm 1
function main(%x: float32[2]) {
  %a = add %x, %x  from "first"
  %b = add %a, %x  from "second"
  %c = tanh %b  from "third"
  return %c
})"));
  const Executable model =
      compile(MixedPrecisionConverter(PrecisionConfig::named("fp16")).convert_graph(graph));
  EXPECT_ERROR(model({Tensor::of<float>({2}, {0, 3e4})}), "second: a value overflows float16");
  EXPECT_EQ(model({Tensor::of<float>({2}, {0, 2e4})}).at(0), Tensor::of<float>({2}, {0, 1}));
}

}  // namespace
}  // namespace minitvm::precision
