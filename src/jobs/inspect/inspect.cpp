// The job behind `minitvm inspect --html`, which compiles and times a model.

#include "jobs/inspect/inspect.h"

#include <minitvm/bench.h>

#include <cmath>

#include "compile/library/sample_inputs.h"
#include "compile/pipeline/compilation.h"
#include "graph/model/graph.h"
#include "graph/text/text.h"
#include "jobs/bench/profile.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm::jobs {
namespace {

/// Times each launch site for about `seconds`, and keeps the least of its times.
std::vector<KernelProfile> fastest_profile(const Executable& executable, const NamedTensors& inputs,
                                           double seconds) {
  executable.run(inputs);
  return steady_profile(executable, inputs, {.seconds = seconds});
}

int64_t heap_bytes_of_run(const CompiledModel& model, const NamedTensors& inputs) {
  Context context = model.new_context();
  context.run(map_each(model.interface().inputs,
                       [&](const TensorInfo& info) { return inputs.at(info.name); }));
  return model.library().memory()->heap_bytes(context.get());
}

/// Times a large product, and a pass over more memory than the caches hold.
PeakRates measure_peak_rates(const CompileOptions& options) {
  const auto seconds = [&](const std::string& function) {
    const Graph graph = graph_of(ir::parse("minitvm 1 function main" + function + " return %y }"));
    const Executable executable = compile(graph, {options.target, options.threads});
    const NamedTensors inputs = with_sample_inputs({}, executable.inputs());
    return fastest_profile(executable, inputs, 0.3).at(0).seconds;
  };
  // On a CPU the product is kept short, so that other processes leave some run undisturbed.
  const double side = machine_of(options.target).device ? 1536 : 384;
  const double product_seconds = seconds(fmt::format(R"((%a: float32[{0}, {0}]) {{
      %y = contract %a, %a {{batch=0, depth=1, accumulator=float32}})",
                                                     side));
  const double sum_seconds = seconds(R"((%a: float32[5000, 5000]) {
      %y = reduce %a {combiner=add, axes=[1], accumulator=float32})");
  return {.flops = 2 * std::pow(side, 3) / product_seconds, .bytes = 1e8 / sum_seconds};
}

}  // namespace

Inspection inspect_model(const Graph& graph, CompileOptions options, const NamedTensors& given) {
  Inspection found{
      .target = options.target.name(),
      .threads = threads_used(options.threads),
      .inputs = with_sample_inputs(given, graph.inputs(), options.shapes, options.dims)};
  options.shapes = shapes_of(found.inputs);
  Compilation compilation(graph, options);
  found.lowered = compilation.lower(compilation.chosen());
  const std::shared_ptr<CompiledModel> model = compilation.build();
  const auto executable = handle_to<Executable>(model);
  try {
    found.sites = fastest_profile(executable, found.inputs, 1);
    found.heap_bytes = heap_bytes_of_run(*model, found.inputs);
  } catch (const Error& error) {
    found.why_untimed = error.what();
    found.sites = map_each(found.lowered.program.sites, [](const host::Site& site) {
      return KernelProfile{site.name, site.sources};
    });
    return found;
  }
  found.peak = measure_peak_rates(options);
  return found;
}

}  // namespace minitvm::jobs
