#include <minitvm/verify.h>

#include "base/error.h"
#include "graph/evaluate.h"
#include "workflow/compare.h"
#include "workflow/sample_inputs.h"
#include "workflow/test_data.h"

namespace minitvm {
namespace {

void record(VerifyResult& result, const std::string& data_set, const std::string& output,
            const workflow::Comparison& comparison) {
  result.passed = result.passed && comparison.mismatch.empty();
  result.checks.push_back({data_set, output, comparison.largest_error, comparison.mismatch});
}

VerifyResult against_reference(const Graph& graph, const VerifyOptions& options) {
  const Executable executable = compile(graph, options.compile);
  const NamedTensors inputs = workflow::with_sample_inputs(options.inputs, executable.inputs());
  const std::vector<Tensor> actual = executable.run(inputs);
  const std::vector<Tensor> expected = ir::evaluate(graph.module(), inputs);
  VerifyResult result{.input_shapes = workflow::shapes_of(inputs)};
  for (size_t i = 0; i < expected.size(); ++i) {
    const workflow::Tolerance tolerance = workflow::reference_tolerance(expected[i]);
    record(result, "", graph.module().outputs[i],
           workflow::compare(actual.at(i), expected[i], tolerance));
  }
  return result;
}

VerifyResult against_test_data(const Graph& graph, const std::filesystem::path& folder,
                               const CompileOptions& options) {
  const std::vector<std::filesystem::path> sets = workflow::find_test_data(folder);
  const Executable executable = compile(graph, options);
  VerifyResult result;
  for (const std::filesystem::path& set : sets) {
    const workflow::TestData data = workflow::read_test_data(set, graph);
    const std::vector<Tensor> actual = executable.run(data.inputs);
    for (size_t i = 0; i < data.outputs.size(); ++i) {
      const workflow::Tolerance tolerance = workflow::test_data_tolerance(data.outputs[i].dtype());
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
  return against_test_data(graph, *options.expect, options.compile);
}

}  // namespace minitvm
