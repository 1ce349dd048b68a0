#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace minitvm::python {

/// An address and a number of bytes.
using MemoryRange = std::pair<uintptr_t, size_t>;

/// Hashes each range's bytes, on the host's threads if they are lent. A `threads` of 0 stands for
/// every core.
std::vector<std::string> digests(const std::vector<MemoryRange>& ranges, int threads);

}  // namespace minitvm::python
