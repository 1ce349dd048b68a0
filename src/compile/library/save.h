#pragma once

#include <filesystem>
#include <vector>

#include "compile/library/executable.h"
#include "compile/library/library.h"

namespace minitvm {

/// Lists the files that saving a library at this path writes, starting with that one and then its
/// header or loader. Throws Error if the name's ending does not fit the system, or if another of
/// them would replace a file that MiniTVM did not write.
std::vector<std::filesystem::path> files_of_library(const std::filesystem::path& path,
                                                    const System& system,
                                                    const SaveOptions& options = {});

void save_library(const Library& library, const ModelInterface& interface,
                  const std::filesystem::path& path, const SaveOptions& options);

/// Says in a sentence what a machine needs in order to run the library.
std::string requirements_of(const Library& library);

}  // namespace minitvm
