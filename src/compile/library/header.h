#pragma once

#include <minitvm/graph.h>

#include <filesystem>
#include <string>
#include <vector>

namespace minitvm {

/// What the functions of a library at this path are called: its name as a C identifier.
std::string c_prefix(const std::filesystem::path& library);

/// Where the header of a library at this path goes. Throws Error if it would replace a file that is
/// not such a header.
std::filesystem::path header_path_for(const std::filesystem::path& library);

/// `state` has the positions of the inputs that a run changes.
std::string c_header(const std::string& prefix, const std::vector<TensorInfo>& inputs,
                     const std::vector<TensorInfo>& outputs, const std::vector<int64_t>& state);

}  // namespace minitvm
