#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace minitvm {

/// A 128-bit hash of some bytes as 32 hexadecimal digits, the same on every machine.
std::string digest(const void* data, size_t size);
inline std::string digest(std::string_view text) { return digest(text.data(), text.size()); }

/// Mixes a value into a hash. It is quick, and good enough only for hash tables.
constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return (mixed ^ (mixed >> 29)) + seed;
}

}  // namespace minitvm
