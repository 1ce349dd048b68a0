#pragma once

#include <gmock/gmock.h>
#include <minitvm/error.h>

#include <functional>
#include <string>

namespace minitvm {

/// The message of the Error that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace minitvm

/// Expects the statement to throw an Error whose message holds `text`.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT(minitvm::error_of([&] { statement; }), testing::HasSubstr(text))
