#pragma once

#include <random>
#include <string>
#include <string_view>

namespace minitvm::fuzz {

using Random = std::minstd_rand;

/// Each makes one change to `data`, perhaps with a piece of `donor`.
std::string mutate_protobuf(std::string_view data, std::string_view donor, Random& random);
std::string mutate_bytes(std::string_view data, std::string_view donor, Random& random);
std::string mutate_text(std::string_view data, std::string_view donor, Random& random);

}  // namespace minitvm::fuzz
