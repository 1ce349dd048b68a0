#pragma once

#include <filesystem>

namespace minitvm::onnx {

/// Gives the file that a model names by a relative `location`, with symbolic links followed. A
/// model comes from a stranger, and so may the links beside it. So this throws Error if they lead
/// to a file that is not stored with the model, which would end up in its outputs and in libraries.
std::filesystem::path external_file(const std::filesystem::path& model,
                                    const std::filesystem::path& location);

}  // namespace minitvm::onnx
