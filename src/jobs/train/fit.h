#pragma once

#include <minitvm/train.h>

#include "support/io/data_set.h"

namespace minitvm::training {

/// Does what Trainer::fit does, with a data set that is already open.
History fit(Trainer& trainer, io::DataSet data, const FitOptions& options);

}  // namespace minitvm::training
