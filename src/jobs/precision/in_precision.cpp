#include "jobs/precision/in_precision.h"

#include "compile/library/sample_inputs.h"
#include "graph/model/open_model.h"
#include "jobs/measured/search.h"
#include "transform/precision/config.h"

namespace minitvm::jobs {

Graph in_precision(const Graph& graph, precision::PrecisionConfig config,
                   const CompileOptions& options, const NamedTensors& inputs) {
  config.target = options.target;
  config.excess_precision = config.excess_precision.value_or(true);
  if (config.policy == precision::PrecisionPolicy::DYNAMIC_MIXED) {
    if (config.samples.empty()) config.samples = {inputs};
    precision::expect_valid(config);
    const bool searches = precision::searches_for_speed(config);
    // A model whose sizes are unknown until it runs gets its samples then, in the shapes of that
    // run. The search generates those of any other model itself.
    const bool has_sizes = !options.shapes.empty() || !options.dims.empty();
    for (NamedTensors& sample : config.samples) {
      if (is_open(graph) ? has_sizes : !searches) {
        sample = with_sample_inputs(sample, graph.inputs(), options.shapes, options.dims);
      }
    }
    if (searches) return precision::fastest_model(graph, config, options);
  }
  return precision::MixedPrecisionConverter(std::move(config)).convert_graph(graph);
}

}  // namespace minitvm::jobs
