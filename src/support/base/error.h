#pragma once

#include <fmt/core.h>
#include <minitvm/error.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace minitvm {

/// A fault in MiniTVM itself, as opposed to an Error in what the user gave it.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(std::string_view what, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE());

inline void ensure(bool invariant, std::string_view what, const char* file = __builtin_FILE(),
                   int line = __builtin_LINE()) {
  if (!invariant) internal_error(what, file, line);
}

}  // namespace minitvm
