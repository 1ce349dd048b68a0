// The public functions of autodiff that need the compiler: to keep a memory limit, or to run.

#include <minitvm/autodiff.h>

#include "graph/builder/builder_state.h"
#include "graph/model/graph.h"
#include "jobs/differentiate/memory_limit.h"
#include "support/base/error.h"

namespace minitvm::autodiff {
namespace {

Graph derive(const Graph& graph, const GradientOptions& options, Mode mode) {
  const auto [model, derivative] = derivative_of(graph, options, mode);
  if (!options.memory_limit) return graph_of(derivative(model));
  return graph_of(
      within_memory(model, derivative, *options.memory_limit, machine_of(options.compile.target)));
}

}  // namespace

Graph gradient(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Gradient);
}

Graph vjp(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Vjp);
}

Graph jvp(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Jvp);
}

Graph hvp(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Hvp);
}

Graph jacobian(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Jacobian);
}

Graph hessian(const Graph& graph, const GradientOptions& options) {
  return derive(graph, options, Mode::Hessian);
}

std::vector<Tensor> evaluate(const Values& values, const NamedTensors& inputs,
                             const CompileOptions& options) {
  if (values.empty()) fail("at least one value to evaluate is needed");
  const builder::Frame& frame = *builder::owner_of(values[0]).frame;
  frame.owner->expect_outside_bodies("evaluate");
  const auto names =
      map_each(sequence(0, values.size()), [](int64_t i) { return std::to_string(i); });
  return compile(graph_of(frame.owner->module(names, frame.unwrap(values))), options).run(inputs);
}

}  // namespace minitvm::autodiff
