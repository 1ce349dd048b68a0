#include <minitvm/verify.h>

#include "compile/library/sample_inputs.h"
#include "graph/ir/rewriter.h"
#include "graph/ir/tuples.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/model/shared_sizes.h"
#include "graph/reference/evaluate.h"
#include "jobs/measured/runs.h"
#include "jobs/measured/search.h"
#include "jobs/precision/in_precision.h"
#include "jobs/verify/compare.h"
#include "jobs/verify/test_data.h"
#include "support/base/error.h"
#include "support/base/float16.h"
#include "transform/precision/plan.h"

namespace minitvm {
namespace {

void record(VerifyResult& result, const std::string& data_set, const std::string& output,
            const jobs::Comparison& comparison) {
  result.passed = result.passed && comparison.mismatch.empty();
  result.checks.push_back({data_set, output, comparison.largest_error, comparison.mismatch});
}

bool is_measured(const VerifyOptions& options) {
  precision::PrecisionConfig config = options.precision;
  config.target = options.compile.target;
  return precision::searches_for_speed(config);
}

/// Returns `usual`, or a wider tolerance if the config asks for narrow types.
jobs::Tolerance tolerance_for(jobs::Tolerance usual, const Tensor& expected,
                              const VerifyOptions& options) {
  const precision::PrecisionConfig& config = options.precision;
  if (is_measured(options)) {
    // The config bounds a mean error over all samples, and single elements stray much further.
    constexpr double kMostOverMean = 16;
    const jobs::Tolerance least = jobs::mixed_tolerance(expected, DataType::BFloat16);
    const double factor =
        least.relative > 0 ? kMostOverMean * config.tolerance / least.relative : 1;
    return {least.relative * std::max(factor, 1.0), least.absolute * std::max(factor, 1.0)};
  }
  // An int8 has 8 significant bits, as a bfloat16 does, so it gets the same tolerance.
  if (config.policy == precision::PrecisionPolicy::INT8_QUANTIZED ||
      precision::factor_type(config, options.compile.target) == DataType::BFloat16) {
    return jobs::mixed_tolerance(expected, DataType::BFloat16);
  }
  std::set<DataType> types;
  if (config.policy != precision::PrecisionPolicy::FP32_ONLY) types.insert(config.narrow_type);
  for (const auto& [node, type] : config.node_hints) types.insert(type);
  for (const auto& [operation, type] : config.operation_hints) types.insert(type);
  for (const DataType narrow : {DataType::BFloat16, DataType::Float16}) {
    if (types.contains(narrow)) return jobs::mixed_tolerance(expected, narrow);
  }
  return usual;
}

Executable compile_converted(const Graph& graph, const VerifyOptions& options,
                             const NamedTensors& sample) {
  return compile(jobs::in_precision(graph, options.precision, options.compile, sample),
                 options.compile);
}

/// Runs the model. If a value overflows float16, it records that as every output's mismatch and
/// returns no outputs.
std::vector<Tensor> outputs_of(const Executable& executable, const NamedTensors& inputs,
                               const std::string& data_set, VerifyResult& result) {
  try {
    return executable.run(inputs);
  } catch (const Error& error) {
    if (!std::string_view(error.what()).ends_with(kFloat16OverflowMessage)) throw;
    for (const TensorInfo& output : executable.outputs()) {
      record(result, data_set, output.name, {.largest_error = kInfinity, .mismatch = error.what()});
    }
    return {};
  }
}

VerifyResult compared(const Graph& graph, const Executable& executable, const NamedTensors& inputs,
                      const VerifyOptions& options) {
  VerifyResult result{.input_shapes = shapes_of(inputs)};
  const std::vector<Tensor> actual = outputs_of(executable, inputs, "", result);
  if (!result.passed) return result;
  const std::vector<Tensor> expected = ir::evaluate(module_of(graph), inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    const jobs::Tolerance tolerance =
        tolerance_for(jobs::reference_tolerance(expected[i]), expected[i], options);
    record(result, "", module_of(graph).outputs[i],
           jobs::compare(actual.at(i), expected[i], tolerance));
  }
  return result;
}

/// Makes a graph of the first `count` nodes, whose outputs are the tensors that later nodes use.
/// The values inside it are fused as they are in the whole model.
Graph prefix_of(const ir::Module& module, size_t count) {
  const ir::Function& entry = module.entry();
  std::set<ir::Value> used(entry.body.results.begin(), entry.body.results.end());
  for (size_t i = count; i < entry.body.nodes.size(); ++i) {
    for (const ir::Value value : ir::uses_of(entry.body.nodes[i])) used.insert(value);
  }
  ir::Region region{entry.body.params, entry.body.binds, part(entry.body.nodes, 0, count)};
  for (const ir::Node& node : region.nodes) {
    std::ranges::copy_if(node.results, std::back_inserter(region.results),
                         [&](ir::Value value) { return used.contains(value); });
  }
  ir::Builder builder;
  const ir::Values params = builder.parameters(entry.signature.params);
  ir::Values results = take_apart(builder, ir::Rewriter(entry, builder).splice(region, params));
  std::erase_if(results, [&](ir::Value value) { return !builder.type(value).is_tensor(); });
  ir::Module result{
      module.functions, module.inputs,
      map_each(sequence(0, results.size()), [](int64_t i) { return fmt::format("value {}", i); })};
  result.functions[0] = builder.finish(entry.name, results);
  return graph_of(std::move(result));
}

/// In a model whose outputs are wrong, finds the first node at fault, by bisecting on the length of
/// a prefix.
std::string first_wrong_node(const Graph& graph, const NamedTensors& inputs,
                             const VerifyOptions& options) {
  const std::vector<ir::Node>& nodes = module_of(graph).entry().body.nodes;
  size_t right = 0;
  size_t wrong = nodes.size();
  while (wrong - right > 1) {
    const size_t middle = (right + wrong) / 2;
    const Graph prefix = prefix_of(module_of(graph), middle);
    // Hints for nodes that are cut off would be refused.
    VerifyOptions prefix_options = options;
    std::erase_if(prefix_options.precision.node_hints, [&](const auto& hint) {
      return std::ranges::find(nodes, hint.first, &ir::Node::source) >=
             nodes.begin() + std::ptrdiff_t(middle);
    });
    const bool agrees =
        prefix.outputs().empty() ||
        compared(prefix, compile_converted(prefix, prefix_options, inputs), inputs, prefix_options)
            .passed;
    (agrees ? right : wrong) = middle;
  }
  if (wrong == 0) return "";
  return nodes[wrong - 1].source.empty() ? name_of(nodes[wrong - 1].op) : nodes[wrong - 1].source;
}

VerifyResult against_reference(Graph graph, VerifyOptions options) {
  NamedTensors inputs = options.inputs;
  auto shapes = shapes_of(inputs);
  shapes.insert(options.compile.shapes.begin(), options.compile.shapes.end());
  if (fallback_of(graph) && !agree_on_shared_sizes(graph.inputs(), shapes))
    graph = fallback_of(graph)();
  while (is_open(graph)) {
    inputs =
        with_sample_inputs(inputs, graph.inputs(), options.compile.shapes, options.compile.dims);
    const FixedInputs fixed = onnx_source_of(graph)->open.value().needs.found_in(inputs);
    graph = specialized_for_inputs(graph, fixed, options.compile.dims);
  }
  const Executable executable = compile_converted(graph, options, inputs);
  if (is_measured(options))
    inputs = precision::runs_in(inputs, graph.inputs(), options.compile).back();
  inputs = with_sample_inputs(inputs, executable.inputs());
  VerifyResult result = compared(graph, executable, inputs, options);
  // A part of the model would be measured anew, and get other arithmetic.
  if (!result.passed && !is_measured(options))
    result.first_wrong_node = first_wrong_node(graph, inputs, options);
  return result;
}

VerifyResult against_test_data(const Graph& graph, const std::filesystem::path& folder,
                               const VerifyOptions& options) {
  const std::vector<std::filesystem::path> sets = jobs::find_test_data(folder);
  const Executable executable =
      compile_converted(graph, options, jobs::read_test_data(sets.at(0), graph).inputs);
  VerifyResult result;
  for (const std::filesystem::path& set : sets) {
    const jobs::TestData data = jobs::read_test_data(set, graph);
    const std::vector<Tensor> actual = outputs_of(executable, data.inputs, set, result);
    for (size_t i = 0; !actual.empty() && i < data.outputs.size(); ++i) {
      const jobs::Tolerance tolerance = tolerance_for(
          jobs::test_data_tolerance(data.outputs[i].dtype()), data.outputs[i], options);
      record(result, set, module_of(graph).outputs[i],
             jobs::compare(actual.at(i), data.outputs[i], tolerance));
    }
  }
  return result;
}

}  // namespace

VerifyResult verify(const Graph& graph, const VerifyOptions& options) {
  if (!options.expect) return against_reference(graph, options);
  if (!options.inputs.empty()) fail("inputs cannot be given beside test data, which has its own");
  return against_test_data(graph, *options.expect, options);
}

}  // namespace minitvm
