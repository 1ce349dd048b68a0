#pragma once

#include <minitvm/graph.h>

#include <string>
#include <vector>

namespace minitvm {

struct ImageOptions {
  /// Pixels are scaled to the range 0 to 1, and then become (pixel - mean) / std. Each of these has
  /// a number for each channel, one for all, or none.
  std::vector<double> mean = {};
  std::vector<double> std = {};
  /// The input that takes the pictures. It is needed only if several look as if they might.
  std::string input = {};
};

/// Builds the preparation of pictures into a model. The input then takes uint8 pixels as
/// [batch, height, width, channels], of any height and width, and stretches them to the size that
/// the model fixes.
Graph with_image_input(const Graph& graph, const ImageOptions& options = {});

}  // namespace minitvm
