#include "jobs/quantize/calibration.h"

#include <minitvm/executable.h>

#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "jobs/quantize/grams.h"
#include "support/base/containers.h"
#include "transform/quantize/editor.h"
#include "transform/quantize/placement.h"
#include "transform/quantize/probe.h"
#include "transform/quantize/smoothing.h"

namespace minitvm::quantize {
namespace {

using precision::QuantizationMode;

/// The values of an activation that its readers can tell apart. A sigmoid is flat beyond them on
/// both sides. A swish or a GELU is flat below, and the values that it shuts off there are often
/// the largest, so a scale that covered them would waste most of its steps.
Range distinguishable_values(const optimize::UseDef& use_def, ir::Value value) {
  constexpr float kFlat = 10;
  const auto is_gate = [&](const ir::Node& node) {
    const double slope = setting_or(node, "alpha", 0.2);
    const double offset = setting_or(node, "beta", 0.5);
    const bool is_steep =
        is_tagged(node, "onnx.HardSigmoid") && slope * kFlat > std::max(offset, 1 - offset);
    return is_steep || is_one_of(node, {"Sigmoid"});
  };
  Range range{-kFlat, kFlat};
  ir::Values gates;
  for (const ir::Node* node : use_def.readers(value)) {
    const auto is_gate_value = [&](ir::Value operand) { return contains(gates, operand); };
    const bool is_gated =
        is_one_of(*node, {"Mul"}) && std::ranges::any_of(node->operands, is_gate_value);
    if (is_gate(*node)) {
      gates.push_back(node->results.at(0));
    } else if (is_gated || is_one_of(*node, {"HardSwish", "Gelu", "Mish"})) {
      range.high = INFINITY;
    } else {
      return {-INFINITY, INFINITY};
    }
  }
  const bool has_other_uses = std::ssize(use_def.readers(value)) != use_def.uses(value);
  return has_other_uses ? Range{-INFINITY, INFINITY} : range;
}

/// Layers that read one activation in the same way, and always run together, see the same numbers.
auto view_of(const Layer& layer) { return std::tuple(layer.input, layer.is_conv(), layer.region); }

std::vector<Observed> observed_in(const Network& network, const Placement& placement) {
  std::vector<Observed> observed;
  std::set<decltype(view_of(Layer()))> views;
  std::set<ir::Value> others = placement.quantized;
  for (const Layer& layer : network.layers) {
    if (layer.is_table() || layer.is_attention()) continue;
    if (views.insert(view_of(layer)).second) observed.push_back({layer.input, &layer});
    // A layer in a branch sees only some of the values that a carrier outside it may read.
    const bool always_runs = layer.region == &network.module.entry().body;
    if (always_runs || !placement.around_convolutions.contains(layer.input)) {
      others.erase(layer.input);
    }
  }
  for (const Layer& layer : network.layers) {
    if (!layer.is_attention()) continue;
    for (const ir::Value input : layer.calibrated_inputs()) others.insert(input);
  }
  for (const Layer& layer : network.layers) {
    const ir::Value result = activated_result(network, layer);
    if (placement.rounded_results.contains(result) && others.erase(result) != 0) {
      observed.push_back({result, nullptr, layer.output_channels()});
    }
  }
  for (const ir::Value value : others) observed.push_back({value});
  return observed;
}

class Calibrator {
 public:
  Calibrator(const Network& network, const Batches& batches, const QuantizationConfig& config)
      : network_(network),
        batches_(batches),
        config_(config),
        placement_(network, network.all_layers()),
        observed_(observed_in(network, placement_)),
        probe_(compile(graph_of(probed(network, observed_)), config.compile)) {}

  Activations run() {
    std::set<decltype(view_of(Layer()))> reached;
    GramSums sums(config_.compile);
    std::map<decltype(view_of(Layer())), std::optional<Tensor>> grams;
    for (const Layer& layer : network_.layers) {
      if (compensates(layer, config_)) grams[view_of(layer)];
    }
    observe("calibrating", [&](const Observed& each, const Tensor& rows) {
      if (each.layer != nullptr && grams.contains(view_of(*each.layer)))
        sums.add(rows, grams[view_of(*each.layer)]);
      channels_[{each.value, each.layer != nullptr ? each.layer->channel_axis() : 0}].add(rows);
      if (each.layer != nullptr && rows.size() > 0) reached.insert(view_of(*each.layer));
    });
    for (const auto& [key, channels] : channels_) {
      Range& range = ranges_[key.first];
      for (const Range& each : channels.ranges) merge(range, each, 1);
    }
    for (const Layer& layer : network_.layers) {
      const Channels& channels = channels_[{layer.input, layer.channel_axis()}];
      const bool is_reached = layer.is_attention()
                                  ? !ranges_[layer.keys_and_values[0]].is_empty()
                                  : layer.is_table() || reached.contains(view_of(layer));
      if (compensates(layer, config_))
        result_.grams[result_.means.size()] = grams[view_of(layer)].value();
      if (!is_reached) result_.unreached.insert(result_.means.size());
      result_.means.push_back(map_each(
          channels.sums, [&](double sum) { return sum / static_cast<double>(channels.count); }));
    }
    if (config_.smoothing != 0 &&
        (config_.mode == QuantizationMode::Static || config_.mode == QuantizationMode::Dynamic)) {
      smooth();
    }
    if (is_static(config_)) {
      choose_ranges();
      find_uneven_results();
    }
    return std::move(result_);
  }

 private:
  static void merge(Range& range, const Range& more, float divisor) {
    range.add(more.low / divisor);
    range.add(more.high / divisor);
  }

  void observe(const std::string& activity,
               const std::function<void(const Observed&, const Tensor& rows)>& visit) const {
    const auto run = [&](const NamedTensors& inputs) {
      const std::vector<Tensor> outputs = probe_.run(inputs);
      auto rows = outputs.end() - std::ssize(observed_);
      for (const Observed& each : observed_) visit(each, *rows++);
    };
    batches_(activity, run);
  }

  void smooth() {
    // The integers of these pass from node to node, so they all need the same scales.
    std::set<ir::Value> carried = placement_.rounded_results;
    for (const ir::Node* node : placement_.carriers) {
      for (const ir::Value value : joined(node->operands, node->results)) carried.insert(value);
    }
    for (const ir::Value value : placement_.quantized) {
      std::vector<Layer> readers = network_.layers;
      std::erase_if(
          readers, [&](const Layer& layer) { return !contains(layer.calibrated_inputs(), value); });
      // A weight that is shared would have to be stored twice.
      const auto cannot_take_factors = [&](const Layer& layer) {
        return !(layer.is_dense() || layer.is_conv()) || layer.is_conv() != readers[0].is_conv() ||
               network_.use_def.uses(layer.weight) > 1;
      };
      if (readers.empty() || carried.contains(value) ||
          std::ranges::any_of(readers, cannot_take_factors)) {
        continue;
      }
      const Channels& channels = channels_[{value, readers[0].channel_axis()}];
      const std::vector<float> factors = smoothing_factors(readers, channels, config_);
      if (factors.empty()) continue;
      result_.smoothing[value] = factors;
      ranges_[value] = {};
      for (size_t c = 0; c < factors.size(); ++c)
        merge(ranges_[value], channels.ranges[c], factors[c]);
    }
  }

  void choose_ranges() {
    std::map<ir::Value, Histogram> histograms;
    for (const auto& [value, range] : ranges_) {
      const auto [low, high] = distinguishable_values(network_.use_def, value);
      const Range clipped{std::clamp(range.low, low, high), std::clamp(range.high, low, high)};
      histograms.emplace(value, range.is_empty() ? range : clipped);
    }
    if (config_.calibration != precision::Calibration::MinMax) {
      observe("counting values", [&](const Observed& each, const Tensor& rows) {
        Histogram& histogram = histograms.at(each.value);
        const auto found = result_.smoothing.find(each.value);
        const std::vector<float> factors =
            found == result_.smoothing.end() ? std::vector{1.0F} : found->second;
        Cursor channel({std::ssize(factors)}, 0);
        for (const float x : rows.values<float>()) histogram.add(x / factors[channel.next()]);
      });
    }
    for (const auto& [value, histogram] : histograms)
      result_.params[value] = histogram.choose(config_);
  }

  /// A later batch norm or depthwise layer may magnify a quiet channel, and its rounding noise too.
  void find_uneven_results() {
    // This is for the mean, over the channels, of the noise's share of a channel's variance.
    constexpr double kMostNoise = 0.003;
    for (const ir::Value value : placement_.rounded_results) {
      const Channels& channels = channels_[{value, 0}];
      const double noise = std::pow(result_.params.at(value).scale, 2) / 12;
      double total = 0;
      for (size_t c = 0; c < channels.ranges.size(); ++c)
        total += noise / std::max(channels.variance(c), noise);
      if (total > kMostNoise * static_cast<double>(channels.ranges.size()))
        result_.uneven.insert(value);
    }
  }

  const Network& network_;
  const Batches& batches_;
  const QuantizationConfig& config_;
  Placement placement_;
  std::vector<Observed> observed_;
  Executable probe_;
  std::map<ir::Value, Range> ranges_;
  /// What has been seen of each activation, by the axis of its channels, or by 0 if it has none.
  std::map<std::pair<ir::Value, int64_t>, Channels> channels_;
  Activations result_;
};

}  // namespace

Activations calibrate(const Network& network, const Batches& batches,
                      const QuantizationConfig& config) {
  return Calibrator(network, batches, config).run();
}

}  // namespace minitvm::quantize
