#pragma once

#include <minitvm/train.h>

#include "support/io/data_set.h"

namespace minitvm::training {

/// Trainer::fit, for data that is open.
History fit(Trainer& trainer, io::DataSet data, const FitOptions& options);

}  // namespace minitvm::training
