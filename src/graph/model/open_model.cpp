#include "graph/model/open_model.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "graph/model/graph.h"
#include "graph/model/shared_sizes.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using NamedShapes = std::map<std::string, Shape>;
using NamedSizes = std::map<std::string, int64_t>;

/// Returns `dims`, together with the named sizes that the shapes imply.
NamedSizes known_sizes(const Graph& graph, const NamedShapes& shapes, NamedSizes dims) {
  for (const auto& [name, dtype, extents] : graph.inputs()) {
    if (!shapes.contains(name) || shapes.at(name).size() != extents.size()) continue;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const auto* size = std::get_if<std::string>(&extents[axis]);
      const int64_t given = shapes.at(name)[axis];
      if (size != nullptr && dims.emplace(*size, given).first->second != given) {
        fail("the size '{}' is fixed to both {} and {}", *size, dims.at(*size), given);
      }
    }
  }
  return dims;
}

/// Returns as much of what an open model needs as the shapes and sizes supply.
FixedInputs fixed_by(const Graph& graph, const NamedShapes& shapes, const NamedSizes& dims) {
  const NeededInputs& needs = onnx_source_of(graph)->open.value().needs;
  const NamedSizes sizes = known_sizes(graph, shapes, dims);
  FixedInputs fixed;
  for (const auto& [name, dtype, extents] : graph.inputs()) {
    if (needs.ranks.contains(name) && shapes.contains(name))
      fixed.ranks[name] = shapes.at(name).size();
    if (!needs.shapes.contains(name)) continue;
    bool tells_more = shapes.contains(name);
    const Shape shape = map_each(extents, [&](const Extent& extent) {
      const auto* size = std::get_if<std::string>(&extent);
      if (size == nullptr) return std::get<int64_t>(extent);
      tells_more = tells_more || sizes.contains(*size);
      return sizes.contains(*size) ? sizes.at(*size) : FixedInputs::kUnknown;
    });
    if (tells_more) fixed.shapes[name] = shapes.contains(name) ? shapes.at(name) : shape;
  }
  return fixed;
}

}  // namespace

bool is_open(const Graph& graph) { return onnx_source_of(graph) && onnx_source_of(graph)->open; }

void expect_not_open(const Graph& graph) {
  if (is_open(graph)) throw Error(onnx_source_of(graph)->open.value().refusal);
}

bool has_size_named(const Graph& graph, const std::string& name) {
  return std::ranges::any_of(
      graph.inputs(), [&](const TensorInfo& input) { return contains(input.shape, Extent(name)); });
}

Graph specialized_for_inputs(const Graph& graph, const FixedInputs& fixed, NamedSizes& dims) {
  Graph result = onnx_source_of(graph)->open.value().specialize(fixed);
  std::erase_if(dims, [&](const auto& dim) {
    return has_size_named(graph, dim.first) && !has_size_named(result, dim.first);
  });
  return result;
}

Graph specialized_for_sizes(const Graph& graph, const NamedShapes& shapes, NamedSizes& dims) {
  if (fallback_of(graph) && !agree_on_shared_sizes(graph.inputs(), shapes)) {
    return specialized_for_sizes(fallback_of(graph)(), shapes, dims);
  }
  Graph result = graph;
  NamedSizes left = dims;
  // Knowing the ranks may bring to light that the shapes are needed too.
  for (FixedInputs tried; is_open(result);) {
    const FixedInputs fixed = fixed_by(result, shapes, left);
    if (fixed == FixedInputs() || fixed == std::exchange(tried, fixed)) return graph;
    result = specialized_for_inputs(result, fixed, left);
  }
  dims = std::move(left);
  return result;
}

Graph when_specialized(const Graph& graph, const std::function<Graph(const Graph&)>& transform) {
  if (const Fallback& fallback = fallback_of(graph)) {
    return with_fallback(when_specialized(with_fallback(graph, nullptr), transform),
                         [fallback, transform] { return when_specialized(fallback(), transform); });
  }
  if (!is_open(graph)) return transform(graph);
  const auto source = std::make_shared<OnnxSource>(*onnx_source_of(graph));
  source->skeleton.clear();  // The file's nodes are not those of the transformed model.
  OnnxSource::Open& open = source->open.value();
  open.specialize = [specialize = open.specialize, transform](const FixedInputs& fixed) {
    return when_specialized(specialize(fixed), transform);
  };
  return graph_of(module_of(graph), source);
}

}  // namespace minitvm
