#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "graph/ir.h"
#include "graph/source.h"

namespace minitvm::onnx {

/// Sets the source's skeleton. `module` is what `model` was imported as.
void keep_skeleton(Graph::Source& source, const ir::Module& module, std::string_view model,
                   const std::optional<std::filesystem::path>& folder);

/// Writes the source with the module's weights. External ones go to `path` + ".data".
void save_source(const Graph::Source& source, const ir::Module& module,
                 const std::filesystem::path& path);

}  // namespace minitvm::onnx
