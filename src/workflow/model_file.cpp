#include <minitvm/graph.h>

#include "base/error.h"
#include "graph/text.h"
#include "io/file.h"
#include "onnx/export.h"
#include "onnx/import.h"
#include "onnx/source.h"
#include "workflow/file_kind.h"

namespace minitvm {
namespace {

Graph parse_model(std::span<const std::byte> bytes,
                  const std::optional<std::filesystem::path>& folder) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (ir::looks_like_text_form(text)) return Graph(ir::parse(text));
  if (const auto reason = workflow::why_not_a_model(text)) fail("{}", *reason);
  return onnx::read_model(bytes, folder);
}

}  // namespace

Graph load(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  return io::reading(path, [&] { return parse_model(file.bytes(), folder); });
}

Graph load(std::span<const std::byte> bytes) {
  try {
    return parse_model(bytes, std::nullopt);
  } catch (const Error& error) {
    fail("cannot read the model: {}", error.what());
  }
}

void Graph::save(const std::filesystem::path& path) const {
  if (!io::has_extension(path, ".onnx")) {
    io::write_atomically(path, text());
  } else if (source_) {
    onnx::save_source(*source_, module(), path);
  } else {
    onnx::export_model(module(), path);
  }
}

}  // namespace minitvm
