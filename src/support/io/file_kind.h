#pragma once

#include <optional>
#include <string_view>

namespace minitvm::io {

bool looks_like_library(std::string_view contents);

// Each function below recognises files that are plainly not of the kind wanted. It returns a
// message that says what the file is, and what to do about it.

/// Recognises a download or a copy that went wrong, whatever the file should have been.
std::optional<std::string_view> why_unusable(std::string_view contents);
std::optional<std::string_view> why_not_a_model(std::string_view contents);
std::optional<std::string_view> why_not_arrays(std::string_view contents);

}  // namespace minitvm::io
