#include <minitvm/verify.h>

#include "base/error.h"
#include "compile/sample_inputs.h"
#include "graph/evaluate.h"
#include "workflow/compare.h"
#include "workflow/precision.h"
#include "workflow/test_data.h"

namespace minitvm {
namespace {

void record(VerifyResult& result, const std::string& data_set, const std::string& output,
            const workflow::Comparison& comparison) {
  result.passed = result.passed && comparison.mismatch.empty();
  result.checks.push_back({data_set, output, comparison.largest_error, comparison.mismatch});
}

/// `usual`, unless the config asks for narrow values.
workflow::Tolerance fitting(workflow::Tolerance usual, const Tensor& expected,
                            const precision::PrecisionConfig& config) {
  std::set<DataType> types;
  if (config.policy != precision::PrecisionPolicy::FP32_ONLY) types.insert(config.narrow_type);
  for (const auto& [node, type] : config.node_hints) types.insert(type);
  for (const auto& [operation, type] : config.operation_hints) types.insert(type);
  for (const DataType narrow : {DataType::BFloat16, DataType::Float16}) {
    if (types.contains(narrow)) return workflow::mixed_tolerance(expected, narrow);
  }
  return usual;
}

Executable compile_converted(const Graph& graph, const VerifyOptions& options,
                             const NamedTensors& sample) {
  return compile(workflow::in_precision(graph, options.precision, options.compile, sample),
                 options.compile);
}

VerifyResult against_reference(const Graph& graph, const VerifyOptions& options) {
  const Executable executable = compile_converted(graph, options, options.inputs);
  const NamedTensors inputs = with_sample_inputs(options.inputs, executable.inputs());
  const std::vector<Tensor> actual = executable.run(inputs);
  const std::vector<Tensor> expected = ir::evaluate(graph.module(), inputs);
  VerifyResult result{.input_shapes = shapes_of(inputs)};
  for (size_t i = 0; i < expected.size(); ++i) {
    const workflow::Tolerance tolerance =
        fitting(workflow::reference_tolerance(expected[i]), expected[i], options.precision);
    record(result, "", graph.module().outputs[i],
           workflow::compare(actual.at(i), expected[i], tolerance));
  }
  return result;
}

VerifyResult against_test_data(const Graph& graph, const std::filesystem::path& folder,
                               const VerifyOptions& options) {
  const std::vector<std::filesystem::path> sets = workflow::find_test_data(folder);
  const Executable executable =
      compile_converted(graph, options, workflow::read_test_data(sets.at(0), graph).inputs);
  VerifyResult result;
  for (const std::filesystem::path& set : sets) {
    const workflow::TestData data = workflow::read_test_data(set, graph);
    const std::vector<Tensor> actual = executable.run(data.inputs);
    for (size_t i = 0; i < data.outputs.size(); ++i) {
      const workflow::Tolerance tolerance =
          fitting(workflow::test_data_tolerance(data.outputs[i].dtype()), data.outputs[i],
                  options.precision);
      record(result, set, graph.module().outputs[i],
             workflow::compare(actual.at(i), data.outputs[i], tolerance));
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
