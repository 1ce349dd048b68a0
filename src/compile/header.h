#pragma once

#include <minitvm/graph.h>

#include <filesystem>
#include <string>
#include <vector>

namespace minitvm {

/// What the functions of a library at this path are called: its name as a C identifier.
std::string c_prefix(const std::filesystem::path& library);

std::string c_header(const std::string& prefix, const std::vector<TensorInfo>& inputs,
                     const std::vector<TensorInfo>& outputs);

}  // namespace minitvm
