#pragma once

// What stands behind the public Graph.

#include <minitvm/graph.h>

#include <functional>
#include <memory>

#include "graph/ir/ir.h"

namespace minitvm {

struct OnnxSource;

Graph graph_of(ir::Module module, std::shared_ptr<const OnnxSource> source = nullptr);

/// Makes the same model with no two axes of its inputs taken to be equal. See shared_sizes.h.
using Fallback = std::function<Graph()>;
/// A graph that is made from this one does not inherit the fallback, which would be another
/// model's.
Graph with_fallback(const Graph& graph, Fallback fallback);
/// The function is empty if the graph has none.
const Fallback& fallback_of(const Graph& graph);

const ir::Module& module_of(const Graph& graph);
/// Returns null unless the graph still has the nodes of the ONNX model that it was read from.
const std::shared_ptr<const OnnxSource>& onnx_source_of(const Graph& graph);

}  // namespace minitvm
