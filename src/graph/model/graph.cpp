#include "graph/model/graph.h"

#include "graph/text/text.h"
#include "support/base/handle.h"

namespace minitvm {
namespace {

TensorInfo info_of(const std::string& name, const ir::Type& type) {
  const auto extent = [](const Dim& dim) {
    return dim.as_constant() ? Extent(dim.constant_term()) : Extent(to_string(dim));
  };
  return {name, type.dtype, map_each(type.shape, extent)};
}

}  // namespace

struct Graph::State {
  std::shared_ptr<const ir::Module> module;
  std::shared_ptr<const OnnxSource> source;
  Fallback fallback = nullptr;
};

Graph::Graph(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Graph graph_of(ir::Module module, std::shared_ptr<const OnnxSource> source) {
  using State = StateOf<Graph>;
  return handle_to<Graph>(std::make_shared<State>(
      State{std::make_shared<ir::Module>(std::move(module)), std::move(source)}));
}

Graph with_fallback(const Graph& graph, Fallback fallback) {
  const auto state = std::make_shared<StateOf<Graph>>(state_of(graph));
  state->fallback = std::move(fallback);
  return handle_to<Graph>(state);
}

const Fallback& fallback_of(const Graph& graph) { return state_of(graph).fallback; }

const ir::Module& module_of(const Graph& graph) { return *state_of(graph).module; }

const std::shared_ptr<const OnnxSource>& onnx_source_of(const Graph& graph) {
  return state_of(graph).source;
}

std::vector<TensorInfo> Graph::inputs() const {
  const ir::Module& module = module_of(*this);
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const ir::Input& input = module.inputs[i];
    if (!input.weight) infos.push_back(info_of(input.name, module.entry().signature.params[i]));
  }
  return infos;
}

std::vector<TensorInfo> Graph::outputs() const {
  const ir::Module& module = module_of(*this);
  std::vector<TensorInfo> infos;
  infos.reserve(module.outputs.size());
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    infos.push_back(info_of(module.outputs[i], module.entry().signature.results[i]));
  }
  return infos;
}

std::string Graph::text() const { return ir::print(module_of(*this)); }

}  // namespace minitvm
