#include "jobs/quantize/calibration.h"

#include <algorithm>

#include "jobs/quantize/settings.h"
#include "jobs/quantize/smoothing.h"

namespace minitvm::quantize {
namespace {

using precision::QuantizationMode;

/// The values of a tensor that its readers can tell apart. A sigmoid is flat beyond them on both
/// sides, and a swish or a GELU below, where the values that it shuts off are often the largest.
Range telling_values(const edit::Model& model, const std::string& name) {
  constexpr float kFlat = 10;
  const auto is_gate = [&](const edit::Node& node) {
    const double slope = node.number("alpha", 0.2);
    const double offset = node.number("beta", 0.5);
    const bool is_steep = node.is("HardSigmoid") && slope * kFlat > std::max(offset, 1 - offset);
    return (node.is("Sigmoid") || is_steep) && node.inputs.at(0) == name;
  };
  Range range{-kFlat, kFlat};
  std::set<std::string> gates;
  int flat_uses = 0;
  for (const edit::Node& node : model.nodes) {
    if (!contains(node.inputs, name)) continue;
    const bool is_gated =
        node.is("Mul") && (gates.contains(node.inputs.at(0)) || gates.contains(node.inputs.at(1)));
    if (is_gate(node)) {
      gates.insert(node.outputs.at(0));
    } else if (is_gated || node.is("HardSwish") || node.is("Gelu") || node.is("Mish")) {
      range.high = INFINITY;
    } else {
      return {-INFINITY, INFINITY};
    }
    ++flat_uses;
  }
  return flat_uses == model.uses().at(name) ? range : Range{-INFINITY, INFINITY};
}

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
      const std::vector<float> factors = smoothing_factors(network_, readers, channels, config_);
      if (factors.empty()) continue;
      result_.smoothing[name] = factors;
      ranges_[name] = {};
      for (size_t c = 0; c < factors.size(); ++c)
        merge(ranges_[name], channels.ranges[c], factors[c]);
    }
  }

  void choose_ranges() {
    std::map<std::string, Histogram> histograms;
    for (const auto& [name, range] : ranges_) {
      const auto [low, high] = telling_values(network_.model, name);
      const Range told{std::clamp(range.low, low, high), std::clamp(range.high, low, high)};
      histograms.emplace(name, range.low > range.high ? range : told);
    }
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

}  // namespace

Activations calibrate(const Network& network, const Samples& samples,
                      const QuantizationConfig& config) {
  return Calibrator(network, samples, config).run();
}

}  // namespace minitvm::quantize
