#pragma once

// The bytes of a shared library for Linux: an ELF shared object, then a seal, which is a checksum
// that the system's loader ignores and tools such as strip drop.

#include <string>
#include <string_view>

#include "support/io/file.h"

namespace minitvm {

/// Appends the seal of all that the file holds.
void seal(io::OpenFile& file);
std::string_view unsealed(std::string_view file);

/// Whether the file has a seal. Throws Error if it has one that does not match.
bool check_seal(std::string_view file);

/// Throws Error unless the file is a whole MiniTVM library that this machine can load.
void check_library(std::string_view file);

/// Gives what the names of a library's functions start with.
std::string exported_prefix(std::string_view file);

}  // namespace minitvm
