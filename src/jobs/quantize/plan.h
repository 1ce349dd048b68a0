#pragma once

// The numbers that a quantized model is written with. They serve for any choice of its layers.

#include "jobs/quantize/calibration.h"

namespace minitvm::quantize {

struct RoundedWeights {
  /// In the stored weight's shape.
  edit::Weight integers;
  /// Scalars, a vector along `axis`, or with blocks a matrix.
  Tensor scales;
  edit::Weight zero_points;
  int64_t axis = 0;
  int64_t block = 0;
  /// For each output channel: the bias, corrected, and the sum of the rounded weights.
  std::vector<float> bias;
  std::vector<float> sums;
};

struct Plan {
  Plan(const Network& network, Activations activations, const QuantizationConfig& config);

  const Network& network;
  const QuantizationConfig& config;
  Activations activations;
  /// For each layer.
  std::vector<RoundedWeights> weights;
};

/// ONNX's number for the narrowest type that holds a grid's integers.
int64_t stored_type(const Grid& grid);

}  // namespace minitvm::quantize
