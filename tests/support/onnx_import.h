#pragma once

#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "onnx/import.h"

namespace minitvm::onnx {

/// A model's module. Throws Error too if more must be known of the inputs to build it.
inline ir::Module import_model(std::span<const std::byte> bytes,
                               const std::optional<std::filesystem::path>& model_path) {
  const Graph graph = read_model(bytes, model_path);
  if (const auto& open = onnx_source_of(graph)->open) throw Error(open->refusal);
  return module_of(graph);
}

}  // namespace minitvm::onnx
