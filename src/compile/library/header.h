#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backend/codegen/codegen.h"
#include "compile/library/executable.h"

namespace minitvm {

/// A header or a loader starts with this, which tells it from a user's own file. It must never
/// change.
inline constexpr std::string_view kLibraryMark = "/* A model compiled by MiniTVM.";

inline bool is_written_for_a_library(std::string_view text) {
  return text.starts_with(kLibraryMark);
}

/// Returns the prefix of the functions that a library at this path exports: the file's name as a C
/// identifier.
std::string c_prefix(const std::filesystem::path& library);

/// All that decides which functions a library has.
struct CInterface {
  std::string prefix;
  ModelInterface model;
  codegen::Traits traits;
  const System* system;
  /// This is empty if the weights are in the library.
  std::string weights_file;
};

/// Gives the functions' names without their prefix.
std::vector<std::string> exported_functions(const CInterface& library);

std::string c_header(const CInterface& library);

/// Gives macros by which all the header's names have another prefix too.
std::string c_aliases(const CInterface& library, const std::string& prefix);

}  // namespace minitvm
