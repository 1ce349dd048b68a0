#pragma once

#include "support/base/error.h"

namespace minitvm::onnx {

/// The model may be valid, but needs something that the importer lacks or is over one of its
/// limits. Unlike an operator whose inputs do not fit it, this is refused even in a branch that no
/// run may take.
class Unsupported : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Unsupported(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace minitvm::onnx
