#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace minitvm {

/// ". Did you mean 'NAME'?", to end a message with, if one of the names is a slip away from the
/// mistyped one. Otherwise nothing.
std::string suggestion(std::string_view mistyped, const std::vector<std::string>& names);

}  // namespace minitvm
