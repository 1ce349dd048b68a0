// The numbers that a quantized model is written with. They serve for any choice of its layers.

#pragma once

#include <map>
#include <set>

#include "transform/quantize/config.h"
#include "transform/quantize/network.h"
#include "transform/quantize/ranges.h"

namespace minitvm::quantize {

/// What calibration has found out about a network's activations.
struct Activations {
  /// The scales of static quantization, which apply after smoothing.
  std::map<ir::Value, QuantizationParams> params;
  /// What each channel is divided by, and the weights that read it are multiplied by.
  std::map<ir::Value, std::vector<float>> smoothing;
  /// For each layer, the mean of each channel of its input before smoothing.
  std::vector<std::vector<double>> means;
  /// The layers that no sample reached, as in a branch that none of them took.
  Chosen unreached;
};

struct RoundedWeights {
  Grid grid;
  /// These have the shape of the stored weights.
  Tensor integers;
  /// These two are scalars, vectors along `axis`, or with blocks matrices.
  Tensor scales;
  Tensor zero_points;
  int64_t axis = 0;
  int64_t block = 0;
  /// For each output channel: the corrected bias, and the sum of the rounded weights.
  std::vector<float> bias;
  std::vector<float> sums;
};

struct Rounding {
  Rounding(const Network& network, Activations activations, const QuantizationConfig& config);

  const Network& network;
  const QuantizationConfig& config;
  Activations activations;
  /// The weights of each layer.
  std::vector<RoundedWeights> weights;
};

}  // namespace minitvm::quantize
