#include "transform/quantize/smoothing.h"

#include <algorithm>

namespace minitvm::quantize {
namespace {

class Smoother {
 public:
  Smoother(const std::vector<Layer>& readers, const Channels& channels,
           const QuantizationConfig& config)
      : readers_(readers),
        channels_(channels),
        config_(config),
        weights_(channels.ranges.size()),
        powers_(weights_.size()) {
    for (const Layer& layer : readers) {
      for_each_weight(layer, [&](int64_t, float w, int64_t, int64_t input) {
        weights_[input].add(w);
        powers_[input] += double{w} * w;
      });
    }
  }

  std::vector<float> best_factors() const {
    if (config_.smoothing) return factors(*config_.smoothing);
    constexpr double kWorthwhile = 0.7;
    std::vector<float> best;
    double least = kWorthwhile * noise(std::vector<float>(weights_.size(), 1));
    for (const double strength : {0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0}) {
      const std::vector<float> tried = factors(strength);
      if (const double now = noise(tried); now < least)
        std::tie(least, best) = std::pair(now, tried);
    }
    return best;
  }

 private:
  /// Each channel's peak as a multiple of the median peak. It is at least `floor`, since a channel
  /// that is quiet in calibration may not stay so.
  static std::vector<float> peaks(const std::vector<Range>& ranges, float floor) {
    std::vector<float> sorted = map_each(ranges, std::mem_fn(&Range::magnitude));
    std::ranges::sort(sorted);
    const float median = sorted[sorted.size() / 2];
    return map_each(ranges, [&](const Range& range) {
      return median == 0 ? 1 : std::max(range.magnitude() / median, floor);
    });
  }

  std::vector<float> factors(double strength) const {
    const std::vector<float> inputs = peaks(channels_.ranges, 1);
    const std::vector<float> weights = peaks(weights_, 1e-2F);
    return map_each(sequence(0, inputs.size()), [&](int64_t c) {
      return static_cast<float>(std::pow(inputs[c], strength) / std::pow(weights[c], 1 - strength));
    });
  }

  /// Estimates the variance that rounding adds to the outputs, up to a constant factor. The
  /// activation's rounding error is multiplied by the weights, and the weights' error by the
  /// activation.
  double noise(const std::vector<float>& factors) const {
    Range input;
    std::vector<double> input_powers;
    double weight_power = 0;
    for (size_t c = 0; c < factors.size(); ++c) {
      input.add(channels_.ranges[c].low / factors[c]);
      input.add(channels_.ranges[c].high / factors[c]);
      input_powers.push_back(channels_.squares[c] / static_cast<double>(channels_.count) /
                             std::pow(factors[c], 2));
      weight_power += powers_[c] * std::pow(factors[c], 2);
    }
    double total =
        weight_power * std::pow(Grid::of_activations(config_).fit(input.low, input.high).scale, 2);
    const Grid grid = Grid::of_weights(config_);
    for (const Layer& layer : readers_) {
      // For each scale, the range of its weights and the power of what they multiply.
      std::vector<std::pair<Range, double>> groups(config_.per_channel ? layer.output_channels()
                                                                       : 1);
      for_each_weight(layer, [&](int64_t, float w, int64_t output, int64_t c) {
        auto& [range, power] = groups[config_.per_channel ? output : 0];
        range.add(w * factors[c]);
        power += input_powers[c];
      });
      for (const auto& [range, power] : groups) {
        if (range.magnitude() != 0)
          total += power * std::pow(grid.fit(range.low, range.high).scale, 2);
      }
    }
    return total;
  }

  const std::vector<Layer>& readers_;
  const Channels& channels_;
  const QuantizationConfig& config_;
  /// The range, and the sum of the squares, of the weights that read each channel.
  std::vector<Range> weights_;
  std::vector<double> powers_;
};

}  // namespace

std::vector<float> smoothing_factors(const std::vector<Layer>& readers, const Channels& channels,
                                     const QuantizationConfig& config) {
  if (channels.count == 0) return {};
  return Smoother(readers, channels, config).best_factors();
}

}  // namespace minitvm::quantize
