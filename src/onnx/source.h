#pragma once

#include <minitvm/graph.h>

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "graph/ir.h"

namespace minitvm {

/// The ONNX model that a graph was read from. It needs no other file.
struct Graph::Source {
  /// A serialised ModelProto, without the elements of the initializers that the graph holds.
  std::string skeleton;
  /// Those of them whose elements were in files of their own.
  std::set<std::string> external;
};

namespace onnx {

/// `module` is what `model` was imported as.
Graph::Source source_for(const ir::Module& module, std::string_view model,
                         const std::optional<std::filesystem::path>& folder);

/// Writes the source with the module's weights. External ones go to `path` + ".data".
void save_source(const Graph::Source& source, const ir::Module& module,
                 const std::filesystem::path& path);

}  // namespace onnx
}  // namespace minitvm
