#pragma once

#include <optional>
#include <string_view>

namespace minitvm::io {

bool looks_like_library(std::string_view contents);

// For a file that is plainly not of the kind wanted: what it is, and what to do about it.

/// A download or a copy that went wrong, whatever it should have been.
std::optional<std::string_view> why_unusable(std::string_view contents);
std::optional<std::string_view> why_not_a_model(std::string_view contents);
std::optional<std::string_view> why_not_arrays(std::string_view contents);

}  // namespace minitvm::io
