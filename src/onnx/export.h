#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "graph/ir/ir.h"

namespace minitvm::onnx {

/// A protobuf message must stay under 2 GB, and the nodes need some of that.
inline constexpr int64_t kMostInlineBytes = 2'000'000'000;

/// Writes a module as a standard ONNX model. If its tensors hold more than `most_inline_bytes`,
/// they go to a data file beside it. Throws Error for what ONNX cannot express.
void export_model(const ir::Module& module, const std::filesystem::path& path,
                  int64_t most_inline_bytes = kMostInlineBytes);
/// Encodes a module as an ONNX model that holds all its tensors itself.
std::string exported_bytes(const ir::Module& module);

}  // namespace minitvm::onnx
