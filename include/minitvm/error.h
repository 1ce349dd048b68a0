#pragma once

#include <stdexcept>

namespace minitvm {

/// Bad input: a model, tensor, option or file that cannot be used. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace minitvm
