#pragma once

#include <minitvm/tune.h>

#include "support/base/option.h"

namespace minitvm {

OptionTable options_of(TuneOptions& o);
/// The rows that TuneOptions does not share with CompileOptions.
OptionTable search_options(TuneOptions& o);

namespace autoschedule {
OptionTable options_of(MeasureOptions& o);
}

}  // namespace minitvm
