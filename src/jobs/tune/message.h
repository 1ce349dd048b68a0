#pragma once

// The messages that the tuner exchanges with its workers and with other MPI ranks.

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

namespace minitvm::tuning {

/// A list of fields, each of which may hold any bytes.
using Message = std::vector<std::string>;

/// Each field is written as its length, a space and its bytes.
inline std::string serialize(const Message& message) {
  std::string bytes;
  for (const std::string& field : message) bytes += std::to_string(field.size()) + ' ' + field;
  return bytes;
}

inline Message deserialize(const std::string& bytes) {
  Message message;
  for (size_t at = 0; at < bytes.size(); at += message.back().size()) {
    const size_t length = std::strtoull(&bytes[at], nullptr, 10);
    at = bytes.find(' ', at) + 1;
    message.push_back(bytes.substr(at, length));
  }
  return message;
}

/// Numbers travel as their bits, which no locale can change.
inline std::string encode(double number) { return std::to_string(std::bit_cast<uint64_t>(number)); }
inline double decode(const std::string& field) {
  return std::bit_cast<double>(static_cast<uint64_t>(std::stoull(field)));
}

}  // namespace minitvm::tuning
