#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace minitvm::onnx {

/// Translates a serialised ModelProto, and keeps no pointer into it. External data is looked for
/// beside `model_path`. Throws Error for a model that is damaged, invalid or not supported.
Graph read_model(std::span<const std::byte> bytes,
                 const std::optional<std::filesystem::path>& model_path);

/// Reads the tensor in a serialised TensorProto, as in a `.pb` file.
Tensor read_tensor(std::span<const std::byte> bytes);
/// Reads the name of a serialised TensorProto, which may be empty.
std::string read_tensor_name(std::span<const std::byte> bytes);

}  // namespace minitvm::onnx
