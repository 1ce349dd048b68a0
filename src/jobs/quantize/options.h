#pragma once

#include <minitvm/quantization.h>

#include "support/base/option.h"

namespace minitvm::precision {

/// The table includes those options of `train` and `fit` that are of use in quantizing.
OptionTable options_of(QuantizationConfig& o);

}  // namespace minitvm::precision
