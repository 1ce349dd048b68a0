#include "onnx/torch_metadata.h"

#include <protozero/exception.hpp>

#include "onnx/message.h"
#include "support/base/containers.h"

namespace minitvm::onnx {
namespace {

std::string_view metadata_value(const Message& message, Field field, std::string_view key) {
  for (const std::string_view bytes : message.strings(field)) {
    const Message entry(bytes);
    if (entry.string(StringStringEntryProto::Key) == key)
      return entry.string(StringStringEntryProto::Value);
  }
  return {};
}

/// Gives the text between each `opening` and the next single quote.
std::vector<std::string_view> quoted_after(std::string_view opening, std::string_view text) {
  std::vector<std::string_view> found;
  for (size_t start = text.find(opening); start != std::string_view::npos;) {
    start += opening.size();
    const size_t end = text.find('\'', start);
    if (end == std::string_view::npos) break;
    found.push_back(text.substr(start, end - start));
    start = text.find(opening, end + 1);
  }
  return found;
}

/// A node's scopes end in its module and its own name, as in ['', 'mlp', 'mlp.fc', 'linear_3'].
void read_layer(OnnxSource& source, const Message& node) {
  const std::initializer_list<std::string_view> products{"MatMul", "Gemm", "Conv", "ConvTranspose"};
  if (!contains(products, node.string(NodeProto::OpType))) return;
  const auto scopes = quoted_after(
      "'", metadata_value(node, NodeProto::MetadataProps, "pkg.torch.onnx.name_scopes"));
  if (scopes.size() > 1)
    source.layers.emplace(node.string(NodeProto::Name), scopes[scopes.size() - 2]);
}

/// The signature has a line for each tensor, as in "b_pe: BUFFER target='pe' persistent=True".
void read_buffers(OnnxSource& source, const Message& graph) {
  const std::string_view signature = metadata_value(
      graph, GraphProto::MetadataProps, "pkg.torch.export.ExportedProgram.graph_signature");
  for (const char* kind : {": BUFFER target='", ": CONSTANT_TENSOR target='"}) {
    for (const std::string_view name : quoted_after(kind, signature)) source.buffers.emplace(name);
  }
}

}  // namespace

void read_torch_metadata(OnnxSource& source) {
  try {
    const Message graph(Message(source.skeleton).string(ModelProto::Graph));
    read_buffers(source, graph);
    for (const std::string_view node : graph.strings(GraphProto::Node))
      read_layer(source, Message(node));
  } catch (const protozero::exception&) {
    return;  // The model runs without its metadata, so damage there is no reason to refuse it.
  }
}

}  // namespace minitvm::onnx
