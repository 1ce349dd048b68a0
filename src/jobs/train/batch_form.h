#pragma once

// The types and shapes of batch that one compiled step takes.

#include "jobs/train/recipe.h"

namespace minitvm::training {

struct BatchForm {
  struct Array {
    std::string name;
    DataType dtype = DataType::Float32;
    std::vector<Extent> shape;
    bool operator==(const Array&) const = default;
  };
  struct OutputAxis {
    size_t output = 0;
    size_t axis = 0;
    bool operator==(const OutputAxis&) const = default;
  };

  /// These are the recipe's arrays, in order.
  std::vector<Array> arrays;
  /// Each of these sizes of the labels equals one that the model computes, such as half a length.
  std::map<std::string, OutputAxis> computed_sizes;

  bool operator==(const BatchForm&) const = default;
};

/// The shapes of this batch, as if it had `rows` samples.
BatchForm exact_form(const Recipe& recipe, const NamedTensors& batch, int64_t rows);

/// The form with a name for every size that the model leaves open. It is the exact one if the batch
/// does not fit the model's inputs.
BatchForm open_form(const Recipe& recipe, const NamedTensors& batch, int64_t rows);

}  // namespace minitvm::training
