#pragma once

#include <minitvm/graph.h>

#include <filesystem>
#include <string>

namespace minitvm::onnx {

/// Writes a graph as an ONNX model. One that came from ONNX keeps its file's nodes.
void save_model(const Graph& graph, const std::filesystem::path& path);

/// Returns the model that save_model writes, with all its weights inside it.
std::string saved_bytes(const Graph& graph);

}  // namespace minitvm::onnx
