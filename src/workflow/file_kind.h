#pragma once

#include <optional>
#include <string_view>

namespace minitvm::workflow {

bool looks_like_library(std::string_view contents);

/// For a file that is plainly something other than a model: what it is, and what to do about it.
std::optional<std::string_view> why_not_a_model(std::string_view contents);

}  // namespace minitvm::workflow
