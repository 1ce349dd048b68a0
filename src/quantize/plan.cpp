#include "quantize/plan.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "base/scalar.h"

namespace minitvm::quantize {
namespace {

using precision::QuantizationMode;

int64_t stride_along(const Shape& shape, int64_t axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
}

/// Follows the coordinate along one axis while positions go up one by one.
class Cursor {
 public:
  Cursor(const Shape& shape, int64_t axis)
      : extent_(shape[axis]), stride_(stride_along(shape, axis)) {}

  int64_t next() {
    const int64_t now = coordinate_;
    if (++inside_ == stride_) {
      inside_ = 0;
      if (++coordinate_ == extent_) coordinate_ = 0;
    }
    return now;
  }

 private:
  int64_t extent_;
  int64_t stride_;
  int64_t coordinate_ = 0;
  int64_t inside_ = 0;
};

/// Calls `visit(position, weight, output channel, place along the input axis)`.
void for_each_weight(const Network& network, const Layer& layer, const auto& visit) {
  const Tensor& tensor = *network.model.floats(layer.weight);
  Cursor outputs(tensor.shape(), layer.output_axis);
  Cursor inputs(tensor.shape(), layer.input_axis);
  int64_t position = 0;
  for (const float weight : tensor.values<float>())
    visit(position++, weight, outputs.next(), inputs.next());
}

// ---- Activations

struct Channels {
  std::vector<Range> ranges;
  std::vector<double> sums;
  std::vector<double> squares;
  int64_t count = 0;

  void add(const Tensor& tensor, int64_t axis) {
    if (tensor.size() == 0) return;
    if (axis < 0) axis += std::ssize(tensor.shape());
    ranges.resize(tensor.shape()[axis]);
    sums.resize(ranges.size());
    squares.resize(ranges.size());
    count += tensor.size() / std::ssize(ranges);
    Cursor channel(tensor.shape(), axis);
    for (const float x : tensor.values<float>()) {
      const int64_t c = channel.next();
      ranges[c].add(x);
      if (!std::isfinite(x)) continue;
      sums[c] += x;
      squares[c] += double{x} * x;
    }
  }
};

/// Shares the spread among an activation's channels between it and the matrices that read it.
class Smoother {
 public:
  Smoother(const Network& network, const std::vector<Layer>& readers, const Channels& channels,
           const QuantizationConfig& config)
      : network_(network),
        readers_(readers),
        channels_(channels),
        config_(config),
        weights_(channels.ranges.size()),
        powers_(weights_.size()) {
    for (const Layer& layer : readers) {
      for_each_weight(network, layer, [&](int64_t, float w, int64_t, int64_t input) {
        weights_[input].add(w);
        powers_[input] += double{w} * w;
      });
    }
  }

  /// None unless they save a good part of the noise.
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
  /// As shares of the median. A channel that is quiet in calibration may not stay so.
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

  /// The power that rounding adds to the outputs, but for a constant factor.
  double noise(const std::vector<float>& factors) const {
    Range input;
    double input_power = 0;
    double weight_power = 0;
    for (size_t c = 0; c < factors.size(); ++c) {
      input.add(channels_.ranges[c].low / factors[c]);
      input.add(channels_.ranges[c].high / factors[c]);
      input_power +=
          channels_.squares[c] / static_cast<double>(channels_.count) / std::pow(factors[c], 2);
      weight_power += powers_[c] * std::pow(factors[c], 2);
    }
    double total =
        weight_power * std::pow(Grid::of_activations(config_).fit(input.low, input.high).scale, 2);
    const Grid grid{config_.dtype, config_.weight_bits, config_.symmetric_weights};
    for (const Layer& layer : readers_) {
      const int64_t outputs = network_.model.floats(layer.weight)->shape()[layer.output_axis];
      std::vector<Range> ranges(config_.per_channel ? outputs : 1);
      for_each_weight(network_, layer, [&](int64_t, float w, int64_t output, int64_t c) {
        ranges[config_.per_channel ? output : 0].add(w * factors[c]);
      });
      const double each = input_power * static_cast<double>(config_.per_channel ? 1 : outputs);
      for (const Range& range : ranges)
        total +=
            range.magnitude() == 0 ? 0 : each * std::pow(grid.fit(range.low, range.high).scale, 2);
    }
    return total;
  }

  const Network& network_;
  const std::vector<Layer>& readers_;
  const Channels& channels_;
  const QuantizationConfig& config_;
  /// Of the weights that read each channel.
  std::vector<Range> weights_;
  std::vector<double> powers_;
};

class Calibrator {
 public:
  Calibrator(const Network& network, const Samples& samples, const QuantizationConfig& config)
      : network_(network),
        samples_(samples),
        config_(config),
        placement_(network, all_layers(network)),
        probe_(compile_probe()) {}

  Activations run() {
    observe("calibrating", [&](const std::string& name, const Tensor& tensor) {
      Range& range = ranges_[name];
      bool has_channels = false;
      for (const int64_t axis : {-1, 1}) {
        const auto reads = [&](const Layer& layer) {
          return layer.input == name && layer.channel_axis == axis;
        };
        if (std::ranges::none_of(network_.layers, reads)) continue;
        Channels& channels = channels_[{name, axis}];
        channels.add(tensor, axis);
        for (const Range& each : channels.ranges) merge(range, each, 1);
        has_channels = true;
      }
      if (has_channels) return;
      for (const float x : tensor.values<float>()) range.add(x);
    });
    for (const Layer& layer : network_.layers) {
      const Channels& channels = channels_[{layer.input, layer.channel_axis}];
      result_.means.push_back(map_each(
          channels.sums, [&](double sum) { return sum / static_cast<double>(channels.count); }));
    }
    if (config_.smoothing != 0 &&
        (config_.mode == QuantizationMode::Static || config_.mode == QuantizationMode::Dynamic))
      smooth();
    if (is_static(config_)) choose_ranges();
    return std::move(result_);
  }

 private:
  static void merge(Range& range, const Range& more, float divisor) {
    range.add(more.low / divisor);
    range.add(more.high / divisor);
  }

  Executable compile_probe() const {
    edit::Model model = network_.model;
    for (const std::string& name : placement_.quantized) model.add_output(name);
    return compile(model.graph(), config_.compile);
  }

  void observe(const std::string& activity,
               const std::function<void(const std::string&, const Tensor&)>& visit) const {
    samples_.for_each_batch(samples_.calibration, activity,
                            [&](const NamedTensors& inputs, std::span<const int64_t>) {
                              const std::vector<Tensor> outputs = probe_.run(inputs);
                              for (size_t i = 0; i < outputs.size(); ++i) {
                                if (placement_.quantized.contains(probe_.outputs()[i].name))
                                  visit(probe_.outputs()[i].name, outputs[i]);
                              }
                            });
  }

  void smooth() {
    const auto uses = network_.model.uses();
    for (const std::string& name : placement_.quantized) {
      std::vector<Layer> readers = network_.layers;
      std::erase_if(readers, [&](const Layer& layer) { return layer.input != name; });
      // A weight that is shared would have to be stored twice.
      const auto is_shared = [&](const Layer& layer) { return uses.at(layer.weight) > 1; };
      if (placement_.around_convolutions.contains(name) || std::ranges::any_of(readers, is_shared))
        continue;
      const Channels& channels = channels_[{name, -1}];
      const std::vector<float> factors =
          channels.count == 0 ? std::vector<float>()
                              : Smoother(network_, readers, channels, config_).best_factors();
      if (factors.empty()) continue;
      result_.smoothing[name] = factors;
      ranges_[name] = {};
      for (size_t c = 0; c < factors.size(); ++c)
        merge(ranges_[name], channels.ranges[c], factors[c]);
    }
  }

  void choose_ranges() {
    std::map<std::string, Histogram> histograms;
    for (const auto& [name, range] : ranges_) histograms.emplace(name, range);
    if (config_.calibration != precision::Calibration::MinMax) {
      observe("counting values", [&](const std::string& name, const Tensor& tensor) {
        Histogram& histogram = histograms.at(name);
        const auto found = result_.smoothing.find(name);
        const std::vector<float> factors =
            found == result_.smoothing.end() ? std::vector{1.0F} : found->second;
        Cursor channel({std::ssize(factors)}, 0);
        for (const float x : tensor.values<float>()) histogram.add(x / factors[channel.next()]);
      });
    }
    for (const auto& [name, histogram] : histograms)
      result_.params[name] = histogram.choose(config_);
  }

  const Network& network_;
  const Samples& samples_;
  const QuantizationConfig& config_;
  Placement placement_;
  Executable probe_;
  std::map<std::string, Range> ranges_;
  /// By tensor and axis.
  std::map<std::pair<std::string, int64_t>, Channels> channels_;
  Activations result_;
};

// ---- Weights

class WeightRounder {
 public:
  WeightRounder(const Plan& plan, size_t index)
      : plan_(plan),
        config_(plan.config),
        layer_(plan.network.layers[index]),
        shape_(plan.network.model.floats(layer_.weight)->shape()),
        outputs_(shape_[layer_.output_axis]),
        factors_(shape_[layer_.input_axis], 1) {
    if (!layer_.is_table()) grid_ = {config_.dtype, config_.weight_bits, config_.symmetric_weights};
    if (plan.activations.smoothing.contains(layer_.input))
      factors_ = plan.activations.smoothing.at(layer_.input);
    if (config_.bias_correction && index < plan.activations.means.size())
      means_ = plan.activations.means[index];
    const bool takes_blocks =
        config_.mode == QuantizationMode::WeightOnly && !layer_.is_table() && !layer_.is_conv();
    constexpr int64_t kUsualBlock = 32;
    block_ =
        takes_blocks ? config_.block_size.value_or(config_.weight_bits == 4 ? kUsualBlock : 0) : 0;
    if (block_ >= std::ssize(factors_)) block_ = 0;
    if (block_ != 0) {
      groups_ = shape_;
      groups_[layer_.input_axis] = ceil_div(groups_[layer_.input_axis], block_);
    } else if (config_.per_channel || layer_.is_table()) {
      groups_ = {outputs_};
    }
  }

  RoundedWeights run() const {
    const int64_t type = grid_.bits == 8                 ? static_cast<int64_t>(grid_.dtype)
                         : grid_.dtype == DataType::Int8 ? edit::kInt4
                                                         : edit::kUInt4;
    RoundedWeights made{{Tensor(grid_.dtype, shape_), type},
                        Tensor(DataType::Float32, groups_),
                        {Tensor(grid_.dtype, groups_), type},
                        block_ != 0 ? layer_.input_axis : layer_.output_axis,
                        block_};
    std::vector<double> bias(outputs_);
    if (!layer_.bias.empty())
      std::ranges::copy(plan_.network.model.floats(layer_.bias)->values<float>(), bias.begin());
    const std::vector<QuantizationParams> params = fit(bias, made.scales.size());
    for (int64_t i = 0; i < std::ssize(params); ++i) {
      made.scales.values<float>()[i] = static_cast<float>(params[i].scale);
      set_element(made.zero_points.value, i, Scalar::from_int(grid_.dtype, params[i].zero_point));
    }

    std::vector<double> sums(outputs_);
    auto* integers = static_cast<uint8_t*>(made.integers.value.data());
    const int64_t per_group =
        means_.empty() ? 1 : outputs_ * std::ssize(factors_) / std::ssize(means_);
    for_each_weight(
        plan_.network, layer_, [&](int64_t position, float weight, int64_t output, int64_t input) {
          const QuantizationParams& group = params[group_of(output, input)];
          const int64_t integer = grid_.round(weight * factors_[input],
                                              static_cast<float>(group.scale), group.zero_point);
          integers[position] = static_cast<uint8_t>(integer);
          const double rounded = static_cast<double>(integer - group.zero_point) * group.scale;
          sums[output] += rounded;
          if (means_.empty()) return;
          const int64_t channel =
              per_group == outputs_ ? input : (output / per_group * std::ssize(factors_)) + input;
          bias[output] += (weight - (rounded / factors_[input])) * means_[channel];
        });
    made.bias.assign(bias.begin(), bias.end());
    made.sums.assign(sums.begin(), sums.end());
    return made;
  }

 private:
  int64_t group_of(int64_t output, int64_t input) const {
    if (block_ == 0) return groups_.empty() ? 0 : output;
    return layer_.input_axis == 0 ? (input / block_ * outputs_) + output
                                  : (output * groups_[1]) + (input / block_);
  }

  std::vector<QuantizationParams> fit(const std::vector<double>& bias, int64_t count) const {
    std::vector<Range> ranges(count);
    for_each_weight(plan_.network, layer_,
                    [&](int64_t, float weight, int64_t output, int64_t input) {
                      ranges[group_of(output, input)].add(weight * factors_[input]);
                    });
    // A bias is an int32 in steps of the two scales' product, and must fit beside tiny weights too.
    constexpr double kMostSteps = 1 << 28;
    std::vector<double> least(count);
    if (const auto input = plan_.activations.params.find(layer_.input);
        input != plan_.activations.params.end()) {
      for (int64_t output = 0; output < outputs_; ++output) {
        double& floor = least[group_of(output, 0)];
        floor = std::max(floor, std::abs(bias[output]) / input->second.scale / kMostSteps);
      }
    }
    return map_each(sequence(0, count),
                    [&](int64_t i) { return grid_.fit(ranges[i].low, ranges[i].high, least[i]); });
  }

  const Plan& plan_;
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

}  // namespace

Chosen all_layers(const Network& network) {
  const Ints all = sequence(0, network.layers.size());
  return {all.begin(), all.end()};
}

Activations calibrate(const Network& network, const Samples& samples,
                      const QuantizationConfig& config) {
  return Calibrator(network, samples, config).run();
}

Plan::Plan(const Network& network, Activations activations, const QuantizationConfig& config)
    : network(network), config(config), activations(std::move(activations)) {
  for (size_t i = 0; i < network.layers.size(); ++i) {
    if (config.progress)
      config.progress("rounding weights",
                      static_cast<double>(i) / static_cast<double>(network.layers.size()));
    weights.push_back(WeightRounder(*this, i).run());
  }
}

}  // namespace minitvm::quantize
