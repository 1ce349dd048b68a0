#pragma once

#include "runtime/float_mode.h"

namespace minitvm {

/// While it lives, this thread computes in the standard floating-point mode. The compiler's own
/// arithmetic on constants then does not depend on the mode that its caller has set.
class StandardFloatMode {
 public:
  StandardFloatMode() = default;
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { mt_restore_float_mode(callers_); }

 private:
  mt_float_mode callers_ = mt_enter_standard_float_mode();
};

}  // namespace minitvm
