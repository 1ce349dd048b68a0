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
  /// For the layers that `compensates` is true of, by position, the sum of x * transpose(x) over
  /// their inputs x.
  std::map<size_t, Tensor> grams;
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

/// How many of the layer's inputs share a scale, or 0 for all.
int64_t block_of(const Layer& layer, const QuantizationConfig& config);
/// Whether the layer is rounded with regard to how its inputs are correlated, if there is data.
/// That takes memory in the square of their number, and time in its cube.
inline bool compensates(const Layer& layer, const QuantizationConfig& config) {
  constexpr int64_t kMostInputs = 16384;
  return layer.is_dense() && block_of(layer, config) != 0 && layer.input_channels() <= kMostInputs;
}

struct Rounding {
  Rounding(const Network& network, Activations activations, const QuantizationConfig& config);

  /// Rounds a layer in blocks again, to 8 bits.
  void widen(size_t owner);
  /// Whether the layer is written with the operators of n_bits.h.
  bool is_n_bits(size_t layer) const;

  const Network& network;
  const QuantizationConfig& config;
  Activations activations;
  /// The weights of each layer. Those of attention are empty.
  std::vector<RoundedWeights> weights;
  /// The layer whose rounded weights each one uses. It is another only if they are tied and in
  /// blocks, and they then lie as that layer's do.
  std::vector<size_t> owners;

 private:
  std::optional<Tensor> gram_of(size_t layer) const;
  /// Gives a layer its owner's weights.
  void share(size_t layer);
};

}  // namespace minitvm::quantize
