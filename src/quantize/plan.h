#pragma once

// The numbers that a quantized model is written with. They serve for any choice of its layers.

#include "quantize/layers.h"
#include "quantize/ranges.h"
#include "quantize/samples.h"

namespace minitvm::quantize {

/// What the data says of the activations, by name.
struct Activations {
  /// Of static quantization, after smoothing.
  std::map<std::string, QuantizationParams> params;
  /// What each channel is divided by, and the weights that read it multiplied.
  std::map<std::string, std::vector<float>> smoothing;
  /// Of each channel of each layer's input, before smoothing.
  std::vector<std::vector<double>> means;
};

/// Runs the float model once or twice over the samples. Memory does not grow with their number.
Activations calibrate(const Network& network, const Samples& samples,
                      const QuantizationConfig& config);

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

inline bool is_static(const QuantizationConfig& config) {
  return config.mode == precision::QuantizationMode::Static ||
         config.mode == precision::QuantizationMode::Qat;
}

Chosen all_layers(const Network& network);

}  // namespace minitvm::quantize
