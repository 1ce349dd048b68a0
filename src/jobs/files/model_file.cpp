#include <minitvm/graph.h>

#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/model/source.h"
#include "graph/text/text.h"
#include "onnx/import.h"
#include "onnx/save.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"

namespace minitvm {
namespace {

Graph parse_model(std::span<const std::byte> bytes,
                  const std::optional<std::filesystem::path>& model_path) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (ir::looks_like_text_form(text)) return graph_of(ir::parse(text));
  if (const auto reason = io::why_not_a_model(text)) fail("{}", *reason);
  return onnx::read_model(bytes, model_path);
}

}  // namespace

Graph load(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  return io::reading(path, [&] { return parse_model(file.bytes(), absolute(path)); });
}

Graph load(std::span<const std::byte> bytes) {
  try {
    return parse_model(bytes, std::nullopt);
  } catch (const Error& error) {
    fail("cannot read the model: {}", error.what());
  }
}

void Graph::save(const std::filesystem::path& path) const {
  const auto& source = onnx_source_of(*this);
  if (source && source->skeleton.empty()) expect_not_open(*this);
  if (io::has_extension(path, ".onnx")) {
    onnx::save_model(*this, path);
  } else {
    io::write_atomically(path, text());
  }
}

}  // namespace minitvm
