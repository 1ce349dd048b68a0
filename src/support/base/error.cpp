#include "support/base/error.h"

namespace minitvm {

void internal_error(std::string_view what, const char* file, int line) {
  const std::string_view path = file;
  throw InternalError(fmt::format("internal error in MiniTVM ({}:{}): {}",
                                  path.substr(path.rfind('/') + 1), line, what));
}

}  // namespace minitvm
