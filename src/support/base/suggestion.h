#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace minitvm {

/// Returns ". Did you mean 'NAME'?", to end a message with, if one of the names is close to the
/// mistyped one. Otherwise it returns an empty string.
std::string suggestion(std::string_view mistyped, const std::vector<std::string>& names);

}  // namespace minitvm
