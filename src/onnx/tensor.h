#pragma once

#include <minitvm/tensor.h>

#include <filesystem>
#include <optional>
#include <string>

#include "onnx/proto.h"

namespace minitvm::onnx {

/// Throws Error for a type that MiniTVM does not have.
DataType to_data_type(int64_t code);
/// This is like `to_data_type`, but for a small type it gives the byte type that holds it.
DataType storage_type(int64_t code);
/// Gives ONNX's name for the type, such as "float".
std::string name_of_code(int64_t code);

/// Copies the elements into a tensor. External ones are read from a file in or below the model's
/// folder.
Tensor to_tensor(const proto::Tensor& message,
                 const std::optional<std::filesystem::path>& model_path);
/// Gives the elements of a tensor of strings. Throws Error if they do not fill its shape.
const proto::Texts& texts_of(const proto::Tensor& message);

}  // namespace minitvm::onnx
