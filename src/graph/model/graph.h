#pragma once

// What stands behind the public Graph.

#include <minitvm/graph.h>

#include <memory>

#include "graph/ir/ir.h"

namespace minitvm {

struct OnnxSource;

Graph graph_of(ir::Module module, std::shared_ptr<const OnnxSource> source = nullptr);

const ir::Module& module_of(const Graph& graph);
/// Returns null unless the graph still has the nodes of the ONNX model that it was read from.
const std::shared_ptr<const OnnxSource>& onnx_source_of(const Graph& graph);

}  // namespace minitvm
