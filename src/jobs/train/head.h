#pragma once

#include <minitvm/train.h>

namespace minitvm::training {

struct NewHead {
  Graph model;
  /// The names of the new layer's weights.
  std::vector<std::string> weights;
  /// This says what the layer reads, unless it has replaced another.
  std::string note;
};

/// Gives a model a last layer with `options.classes` outputs. It replaces a classifier's last
/// layer, and follows an encoder's features. Throws Error for a model that is neither.
NewHead with_new_head(const Graph& graph, const TrainOptions& options);

}  // namespace minitvm::training
