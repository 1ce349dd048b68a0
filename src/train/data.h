#pragma once

#include <minitvm/train.h>

#include "io/data_set.h"
#include "train/recipe.h"

namespace minitvm::training {

/// The recipe's arrays. A folder's classes are numbered as in `classes`, if there are any.
io::DataSet open_data(const Data& data, const Recipe& recipe, const FitOptions& options,
                      const std::vector<std::string>& classes = {});

int64_t batch_size_for(const Recipe& recipe, const FitOptions& options);

}  // namespace minitvm::training
