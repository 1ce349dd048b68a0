// A layer's weights are multiplied by their smoothing factors, and split into groups that share a
// scale: the whole tensor, an output channel, or a block of one. Each weight is then rounded to the
// nearest step. Rounding shifts the mean of each output by the weights' errors times the means of
// the inputs, and bias correction takes that shift out of the bias.

#include "transform/quantize/rounding.h"

#include <algorithm>

#include "support/base/checked.h"
#include "support/base/containers.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"
#include "transform/quantize/channels.h"
#include "transform/quantize/compensated.h"
#include "transform/quantize/editor.h"
#include "transform/quantize/n_bits.h"

namespace minitvm::quantize {
namespace {

using precision::QuantizationMode;

class WeightRounder {
 public:
  /// `means` has the mean of each channel of the layer's input, or is empty.
  WeightRounder(const Rounding& rounding, const Layer& layer, std::vector<double> means)
      : rounding_(rounding),
        config_(rounding.config),
        layer_(layer),
        shape_(layer_.weights.shape()),
        outputs_(shape_[layer_.output_axis]),
        factors_(layer_.input_channels(), 1),
        means_(std::move(means)) {
    if (!layer_.is_table()) grid_ = Grid::of_weights(config_);
    if (rounding.activations.smoothing.contains(layer_.input))
      factors_ = rounding.activations.smoothing.at(layer_.input);
    // Each output of a strided transposed convolution meets only some of the taps.
    if (layer_.kind == Layer::Kind::ConvTranspose) {
      for (const int64_t stride : setting_or(*layer_.node, "strides", Ints())) {
        for (double& mean : means_) mean /= static_cast<double>(stride);
      }
    }
    if (layer_.is_dense()) block_ = block_of(layer_, config_);
    if (block_ != 0) {
      groups_ = shape_;
      groups_[layer_.input_axis] = ceil_div(groups_[layer_.input_axis], block_);
    } else if (config_.per_channel || layer_.is_table()) {
      groups_ = {outputs_};
    }
  }

  RoundedWeights run() const {
    RoundedWeights made{grid_,
                        Tensor(grid_.dtype, shape_),
                        Tensor(DataType::Float32, groups_),
                        Tensor(grid_.dtype, groups_),
                        block_ != 0 ? layer_.input_axis : layer_.output_axis,
                        block_};
    std::vector<double> bias(outputs_);
    if (layer_.bias) std::ranges::copy(layer_.bias->values<float>(), bias.begin());
    const std::vector<QuantizationParams> params = fit(bias, made.scales.size());
    for (int64_t i = 0; i < std::ssize(params); ++i) {
      made.scales.values<float>()[i] = static_cast<float>(params[i].scale);
      set_element(made.zero_points, i, Scalar::from_int(grid_.dtype, params[i].zero_point));
    }

    std::vector<double> sums(outputs_);
    auto* integers = static_cast<uint8_t*>(made.integers.data());
    for_each_weight(layer_, [&](int64_t position, float weight, int64_t output, int64_t input) {
      const QuantizationParams& group = params[group_of(output, input)];
      const int64_t integer =
          grid_.round(weight * factors_[input], static_cast<float>(group.scale), group.zero_point);
      integers[position] = static_cast<uint8_t>(integer);
      const double rounded = static_cast<double>(integer - group.zero_point) * group.scale;
      sums[output] += rounded;
      if (means_.empty()) return;
      bias[output] += (weight - (rounded / factors_[input])) * means_[input];
    });
    made.bias.assign(bias.begin(), bias.end());
    made.sums.assign(sums.begin(), sums.end());
    for (const Layer& state : layer_.recurrence) {
      made.recurrence.push_back(WeightRounder(rounding_, state, {}).run());
    }
    return made;
  }

 private:
  int64_t group_of(int64_t output, int64_t input) const {
    if (block_ == 0) return groups_.empty() ? 0 : output;
    return layer_.input_axis == 0 ? (input / block_ * outputs_) + output
                                  : (output * groups_[1]) + (input / block_);
  }

  /// Whether another runtime's sums could saturate on these weights. Without VNNI, x86 multiplies
  /// unsigned by signed bytes and adds neighbouring products in 16 bits, and runtimes let that sum
  /// saturate. Their depthwise convolutions do not use the instruction.
  bool could_saturate() const {
    const Grid grid = Grid::of_weights(config_);
    const auto multiplies = [&](const Layer& layer) {
      const bool is_depthwise = layer.kind == Layer::Kind::Conv &&
                                layer.weights.shape()[layer.input_axis] == 1 &&
                                layer.groups == outputs_;
      return (layer.node == layer_.node || layer.weight == layer_.weight) && !layer.is_table() &&
             !layer.is_attention() && !is_depthwise;
    };
    // A table is rounded like a product that it is tied to, so that the two are stored once.
    return config_.mode != QuantizationMode::WeightOnly && grid.dtype == DataType::Int8 &&
           grid.bits == 8 && grid.is_symmetric &&
           std::ranges::any_of(rounding_.network.layers, multiplies);
  }

  /// Widens the ranges until no two neighbours along the sum add up to more than 128 steps, which
  /// times 255 fits 16 bits. The sum of a convolution runs over the channels first.
  void add_pairs(std::vector<Range>& ranges) const {
    constexpr float kStepsOfOneToStepsOfTwo = 127.0F / 128;
    Ints offsets{0};
    Ints others = layer_.order;
    std::erase(others, layer_.output_axis);
    std::erase(others, layer_.input_axis);
    for (const int64_t axis : joined(others, {layer_.input_axis})) {
      for (const int64_t outer : std::exchange(offsets, {})) {
        for (int64_t i = 0; i < shape_[axis]; ++i)
          offsets.push_back(outer + (i * stride_along(shape_, axis)));
      }
    }
    const std::span weights = layer_.weights.values<float>();
    const int64_t stride = stride_along(shape_, layer_.output_axis);
    const int64_t inputs = shape_[layer_.input_axis];
    for (size_t term = 0; term + 1 < offsets.size(); term += 2) {
      for (int64_t output = 0; output < outputs_; ++output) {
        const float* factors = &factors_[output / (outputs_ / layer_.groups) * inputs];
        const auto at = [&](size_t i) {
          return weights[(output * stride) + offsets[i]] * factors[i % inputs];
        };
        ranges[group_of(output, 0)].add((at(term) + at(term + 1)) * kStepsOfOneToStepsOfTwo);
      }
    }
  }

  std::vector<QuantizationParams> fit(const std::vector<double>& bias, int64_t count) const {
    std::vector<Range> ranges(count);
    for_each_weight(layer_, [&](int64_t, float weight, int64_t output, int64_t input) {
      ranges[group_of(output, input)].add(weight * factors_[input]);
    });
    if (could_saturate()) add_pairs(ranges);
    // A bias is an int32 in steps of the two scales' product, and must fit beside tiny weights too.
    constexpr double kMostSteps = 1 << 28;
    std::vector<double> least(count);
    if (const auto input = rounding_.activations.params.find(layer_.input);
        input != rounding_.activations.params.end() && !layer_.is_masked) {
      for (int64_t output = 0; output < outputs_; ++output) {
        double& floor = least[group_of(output, 0)];
        floor = std::max(floor, std::abs(bias[output]) / input->second.scale / kMostSteps);
      }
    }
    return map_each(sequence(0, count),
                    [&](int64_t i) { return grid_.fit(ranges[i].low, ranges[i].high, least[i]); });
  }

  const Rounding& rounding_;
  const QuantizationConfig& config_;
  const Layer& layer_;
  Shape shape_;
  int64_t outputs_;
  std::vector<float> factors_;
  std::vector<double> means_;
  Grid grid_{.is_symmetric = true};
  int64_t block_ = 0;
  /// The shape of the scales.
  Shape groups_;
};

/// Whether the two have the same weights for each output and input, however they are stored.
bool are_tied(const Layer& a, const Layer& b) {
  if (a.output_axis == b.output_axis) return a.weight == b.weight;
  return (a.is_table() || b.is_table()) && is_transpose_of(a.weights, b.weights);
}

/// A product owns the weights that it shares with a table, since its inputs say how to round them.
size_t owner_of(const Network& network, size_t i, const QuantizationConfig& config) {
  for (size_t other = 0; other < network.layers.size(); ++other) {
    const Layer& layer = network.layers[other];
    if (compensates(layer, config) && are_tied(network.layers[i], layer)) return other;
  }
  return i;
}

}  // namespace

int64_t block_of(const Layer& layer, const QuantizationConfig& config) {
  constexpr int64_t kUsualBlock = 32;
  if (config.mode != QuantizationMode::WeightOnly) return 0;
  const int64_t block = config.block_size.value_or(config.weight_bits <= 4 ? kUsualBlock : 0);
  return block < layer.input_channels() ? block : 0;
}

Rounding::Rounding(const Network& network, Activations activations,
                   const QuantizationConfig& config)
    : network(network), config(config), activations(std::move(activations)) {
  for (size_t i = 0; i < network.layers.size(); ++i) {
    report_progress(config, "rounding weights", i, network.layers.size());
    const Layer& layer = network.layers[i];
    owners.push_back(is_n_bits(i) || gram_of(i) ? owner_of(network, i, config) : i);
    const auto& means = this->activations.means;
    const bool corrects_bias =
        config.bias_correction && i < means.size() && layer.kind != Layer::Kind::Recurrent;
    if (layer.is_attention() || owners[i] != i) {
      weights.push_back({Grid::of_activations(config)});
    } else if (is_n_bits(i) || gram_of(i)) {
      weights.push_back(round_with_compensation(layer, Grid::of_weights(config),
                                                block_of(layer, config), gram_of(i)));
    } else {
      weights.push_back(
          WeightRounder(*this, layer, corrects_bias ? means[i] : std::vector<double>()).run());
    }
  }
  for (size_t i = 0; i < owners.size(); ++i) share(i);
}

void Rounding::widen(size_t owner) {
  Grid grid = weights[owner].grid;
  grid.bits = 8;
  weights[owner] =
      round_with_compensation(network.layers[owner], grid, weights[owner].block, gram_of(owner));
  for (size_t i = 0; i < owners.size(); ++i) {
    if (owners[i] == owner) share(i);
  }
}

bool Rounding::is_n_bits(size_t layer) const {
  const Layer& own = network.layers[layer];
  if (!network.decoder || !(own.is_dense() || own.is_table())) return false;
  const int64_t block = block_of(own, config);
  // That lookup checks no index, so it is only for the tokens, which a language model checks
  // itself.
  const bool holds_tokens =
      own.output_channels() == network.decoder->vocabulary && own.node->operands.size() == 2;
  return suits_n_bits(block) &&
         (own.is_dense() || (holds_tokens && own.input_channels() % block == 0));
}

std::optional<Tensor> Rounding::gram_of(size_t layer) const {
  const auto found = activations.grams.find(layer);
  return found != activations.grams.end() ? std::optional(found->second) : std::nullopt;
}

void Rounding::share(size_t layer) {
  if (owners[layer] == layer) return;
  weights[layer] = weights[owners[layer]];
  std::vector<float>& bias = weights[layer].bias;
  std::ranges::fill(bias, 0);
  if (const auto& own = network.layers[layer].bias)
    std::ranges::copy(own->values<float>(), bias.begin());
}

}  // namespace minitvm::quantize
