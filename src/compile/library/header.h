#pragma once

#include <minitvm/graph.h>

#include <filesystem>
#include <string>
#include <vector>
#include "compile/library/executable.h"

namespace minitvm {

/// Returns the prefix of the functions that a library at this path exports: the file's name as a C
/// identifier.
std::string c_prefix(const std::filesystem::path& library);

/// Returns the path for the header of a library at this path. Throws Error if that would replace a
/// file that is not such a header.
std::filesystem::path header_path_for(const std::filesystem::path& library);

/// Returns the text of a library's C header. `state` has the positions of the inputs that a run
/// updates in place.
std::string c_header(const std::string& prefix, const ModelInterface& interface);

}  // namespace minitvm
