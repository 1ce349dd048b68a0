#pragma once

#include <minitvm/verify.h>

#include "support/base/option.h"

namespace minitvm {

inline OptionTable options_of(VerifyOptions& o) {
  return {{"expect",
           &o.expect,
           "A folder of ONNX's test_data_set_* folders, to use instead of the reference evaluator",
           {.placeholder = "DIR"}}};
}

}  // namespace minitvm
