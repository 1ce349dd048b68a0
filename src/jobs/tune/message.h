#pragma once

// What tuning's processes say to each other.

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

namespace minitvm::tuning {

/// Words of any bytes.
using Message = std::vector<std::string>;

/// Each word follows its length and a space.
inline std::string bytes_of(const Message& message) {
  std::string bytes;
  for (const std::string& word : message) bytes += std::to_string(word.size()) + ' ' + word;
  return bytes;
}

inline Message message_in(const std::string& bytes) {
  Message message;
  for (size_t at = 0; at < bytes.size(); at += message.back().size()) {
    const size_t length = std::strtoull(&bytes[at], nullptr, 10);
    at = bytes.find(' ', at) + 1;
    message.push_back(bytes.substr(at, length));
  }
  return message;
}

/// Numbers travel as their bits, which no locale can change.
inline std::string word(double number) { return std::to_string(std::bit_cast<uint64_t>(number)); }
inline double number(const std::string& word) {
  return std::bit_cast<double>(static_cast<uint64_t>(std::stoull(word)));
}

}  // namespace minitvm::tuning
