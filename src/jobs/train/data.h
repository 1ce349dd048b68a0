#pragma once

#include <minitvm/train.h>

#include "jobs/train/recipe.h"
#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::training {

/// Returns `work()`, and if the data is in a file, names that in any Error.
template <class Work>
auto naming_file(const Data& data, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const auto* path = std::get_if<std::filesystem::path>(&data);
    if (path == nullptr) throw;
    fail("'{}': {}", path->string(), error.what());
  }
}

/// What to do with labels that the data has but that are not among the names asked for.
enum class SpareLabels : uint8_t { Ignored, IfNumbers, Taken };

/// Opens the named arrays, and perhaps the labels. The images of a folder go to the model's one
/// input, and its classes are numbered as in `classes`, if that is not empty.
io::DataSet open_data(const Data& data, const std::vector<TensorInfo>& inputs,
                      std::vector<std::string> names, SpareLabels labels, const FitOptions& options,
                      const std::vector<std::string>& classes = {});

/// Opens the arrays that the recipe needs.
io::DataSet open_data(const Data& data, Recipe& recipe, const FitOptions& options,
                      const std::vector<std::string>& classes = {});

int64_t batch_size_for(const Recipe& recipe, const io::DataSet& data, const FitOptions& options);

}  // namespace minitvm::training
