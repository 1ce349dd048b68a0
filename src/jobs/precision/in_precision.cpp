#include "jobs/precision/in_precision.h"

#include "compile/library/sample_inputs.h"
#include "graph/model/open_model.h"

namespace minitvm::jobs {

Graph in_precision(const Graph& graph, precision::PrecisionConfig config,
                   const CompileOptions& options, const NamedTensors& inputs) {
  config.target = options.target;
  config.excess_precision = config.excess_precision.value_or(true);
  if (config.policy == precision::PrecisionPolicy::DYNAMIC_MIXED) {
    if (config.samples.empty()) config.samples = {inputs};
    // A model whose sizes are unknown until it runs gets its samples then, in the shapes of that
    // run.
    const bool has_sizes = !is_open(graph) || !options.shapes.empty() || !options.dims.empty();
    for (NamedTensors& sample : config.samples) {
      if (has_sizes) {
        sample = with_sample_inputs(sample, graph.inputs(), options.shapes, options.dims);
      }
    }
  }
  return precision::MixedPrecisionConverter(std::move(config)).convert_graph(graph);
}

}  // namespace minitvm::jobs
