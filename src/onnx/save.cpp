#include "onnx/save.h"

#include "graph/model/graph.h"
#include "onnx/export.h"
#include "onnx/integer_operators.h"
#include "onnx/source.h"
#include "support/io/file.h"

namespace minitvm::onnx {

void save_model(const Graph& graph, const std::filesystem::path& path) {
  if (edit::is_edited(graph)) {
    io::write_atomically(path, saved_bytes(graph));
  } else if (const auto& source = onnx_source_of(graph)) {
    save_source(*source, module_of(graph), path);
  } else {
    export_model(module_of(graph), path);
  }
}

std::string saved_bytes(const Graph& graph) {
  edit::Model model(graph);
  if (edit::is_edited(graph)) model = with_integer_operators(std::move(model));
  return model.bytes();
}

}  // namespace minitvm::onnx
