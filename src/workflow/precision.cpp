#include "workflow/precision.h"

#include "compile/sample_inputs.h"

namespace minitvm::workflow {

Graph in_precision(const Graph& graph, precision::PrecisionConfig config,
                   const CompileOptions& options, const NamedTensors& inputs) {
  config.target = options.target;
  if (config.policy == precision::PrecisionPolicy::DYNAMIC_MIXED) {
    if (config.samples.empty()) config.samples = {inputs};
    for (NamedTensors& sample : config.samples) {
      sample = with_sample_inputs(sample, graph.inputs(), options.shapes, options.dims);
    }
  }
  return precision::MixedPrecisionConverter(std::move(config)).convert_graph(graph);
}

}  // namespace minitvm::workflow
