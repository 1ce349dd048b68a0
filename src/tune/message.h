#pragma once

// What tuning's processes say to each other.

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace minitvm::tuning {

/// Words of text.
using Message = std::vector<std::string>;

inline std::string bytes_of(const Message& message) {
  std::string bytes;
  for (const std::string& word : message) bytes.append(word, 0, word.find('\0')).push_back('\0');
  return bytes;
}

inline Message message_in(const std::string& bytes) {
  Message message;
  for (size_t at = 0; at < bytes.size(); at += message.back().size() + 1) {
    message.emplace_back(&bytes[at]);
  }
  return message;
}

/// Numbers travel as their bits, which no locale can change.
inline std::string word(double number) { return std::to_string(std::bit_cast<uint64_t>(number)); }
inline double number(const std::string& word) {
  return std::bit_cast<double>(static_cast<uint64_t>(std::stoull(word)));
}

}  // namespace minitvm::tuning
