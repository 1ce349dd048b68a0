// Rounding computes the integers, scales and zero points that a quantized model is written with.
// They do not depend on which layers are chosen, so they are computed once for all the trials.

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
  /// The results of convolutions that one scale would round too coarsely for some of their
  /// channels.
  std::set<ir::Value> uneven;
  /// The layers that no sample reached, as in a branch that none of them took.
  Chosen unreached;
};

struct RoundedWeights {
  Grid grid;
  /// The integers have the shape of the stored weights.
  Tensor integers;
  /// The scales and zero points are scalars for a whole tensor, vectors along `axis` for channels,
  /// or matrices for blocks.
  Tensor scales;
  Tensor zero_points;
  int64_t axis = 0;
  int64_t block = 0;
  /// The corrected bias, and the sum of the rounded weights, for each output channel.
  std::vector<float> bias;
  std::vector<float> sums;
  /// The weights of the layer's recurrence, if it has one.
  std::vector<RoundedWeights> recurrence = {};
};

struct Rounding {
  Rounding(const Network& network, Activations activations, const QuantizationConfig& config);

  const Network& network;
  const QuantizationConfig& config;
  Activations activations;
  /// The weights of each layer. Those of attention are empty.
  std::vector<RoundedWeights> weights;
};

}  // namespace minitvm::quantize
