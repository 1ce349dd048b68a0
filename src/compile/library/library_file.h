#pragma once

// The bytes of a compiled library: an ELF shared object, then a seal, which is a checksum that the
// system's loader ignores and tools such as strip drop.

#include <string>
#include <string_view>

namespace minitvm {

std::string seal_for(std::string_view object);

/// Whether the file has a seal. Throws Error if it has one that does not match.
bool check_seal(std::string_view file);

/// Throws Error unless the file is a whole MiniTVM library. Returns whether this machine can load
/// it.
bool check_library(std::string_view file);

/// Returns the library with its exported functions named prefix_run and so on, and with a new seal.
std::string with_symbol_prefix(std::string_view file, const std::string& prefix);

}  // namespace minitvm
