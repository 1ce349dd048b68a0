#include <minitvm/precision.h>
#include <minitvm/quantization.h>

#include <algorithm>
#include <array>

#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "jobs/measured/search.h"
#include "jobs/mixed_precision/conversion.h"
#include "jobs/quantize/job.h"
#include "support/base/error.h"
#include "transform/precision/config.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

/// Joins the inputs of several runs along their first axis, into one data set.
std::optional<Data> stacked(const std::vector<NamedTensors>& runs) {
  if (runs.empty()) return std::nullopt;
  NamedTensors arrays;
  for (const auto& [name, first] : runs[0]) {
    Shape shape = first.shape();
    if (shape.empty()) fail("the sample of '{}' is a scalar, with no axis of samples", name);
    for (size_t i = 1; i < runs.size(); ++i) {
      const auto next = runs[i].find(name);
      if (next == runs[i].end() || next->second.dtype() != first.dtype() ||
          next->second.shape().empty() || part(next->second.shape(), 1) != part(shape, 1)) {
        fail("in sample {}, '{}' is missing or unlike that of sample 0", i, name);
      }
      shape[0] += next->second.shape()[0];
    }
    auto* out = static_cast<std::byte*>((arrays[name] = Tensor(first.dtype(), shape)).data());
    for (const NamedTensors& run : runs) {
      out = std::copy_n(static_cast<const std::byte*>(run.at(name).data()), run.at(name).bytes(),
                        out);
    }
  }
  return arrays;
}

QuantizationConfig quantization_for(const Graph& graph, const PrecisionConfig& config) {
  QuantizationConfig settings{
      .mode = config.samples.empty() ? QuantizationMode::Dynamic : QuantizationMode::Static,
      .calibration_share = 1};
  const auto keep = [&](const std::string& node, DataType type) {
    if (type != kWide) fail("beside int8, the hint for '{}' can only be float32", node);
    settings.keep_float.insert(node);
  };
  for (const auto& [node, type] : config.node_hints) keep(node, type);
  optimize::for_each_layer(module_of(graph).entry().body, [&](const ir::Node& node) {
    if (const auto hint = operation_hint(config, operation_of(node))) keep(node.source, *hint);
  });
  return settings;
}

}  // namespace

MixedPrecisionConverter::MixedPrecisionConverter(PrecisionConfig config)
    : config_(std::move(config)) {
  expect_valid(config_);
}

void MixedPrecisionConverter::set_node_precision(const std::string& node, DataType type) {
  expect_hint(node, type);
  config_.node_hints[node] = type;
}

void MixedPrecisionConverter::set_operation_precision(const std::string& operation, DataType type) {
  expect_hint(operation, type);
  std::erase_if(config_.operation_hints,
                [&](const auto& hint) { return canonical(hint.first) == canonical(operation); });
  config_.operation_hints[operation] = type;
}

bool MixedPrecisionConverter::is_fp16_safe(std::string_view operation) const {
  return listing_of(config_, operation) == Listing::Narrow;
}

DataType MixedPrecisionConverter::get_recommended_precision(std::string_view operation) const {
  if (config_.policy == PrecisionPolicy::INT8_QUANTIZED) {
    const bool multiplies = contains(std::array{"conv", "gemm", "matmul"}, canonical(operation));
    return operation_hint(config_, operation).value_or(multiplies ? DataType::Int8 : kWide);
  }
  const bool is_narrow = config_.policy != PrecisionPolicy::FP32_ONLY && is_fp16_safe(operation);
  return operation_hint(config_, operation).value_or(is_narrow ? config_.narrow_type : kWide);
}

DataType MixedPrecisionConverter::get_recommended_precision(const Graph& graph,
                                                            std::string_view node) const {
  expect_not_open(graph);
  expect_node(module_of(graph), node);
  if (config_.policy == PrecisionPolicy::INT8_QUANTIZED || searches_for_speed(config_)) {
    const std::vector<NodePrecision> layers = explain(graph);
    const auto found = std::ranges::find(layers, node, &NodePrecision::node);
    return found == layers.end() ? kWide : found->weights;
  }
  const Conversion conversion(graph, config_);
  // A batch norm that is gone has been folded into weights that are then narrowed.
  if (!has_node(conversion.module, node)) return config_.narrow_type;
  for (const Choice& each : conversion.plan) {
    if (each.node == node && each.weights != kWide) return each.weights;
  }
  return kWide;
}

std::vector<NodePrecision> MixedPrecisionConverter::explain(const Graph& graph) const {
  expect_not_open(graph);
  const auto explained = [](const Plan& plan) {
    return std::vector<NodePrecision>(plan.begin(), plan.end());
  };
  if (searches_for_speed(config_)) {
    const MeasuredReport report = search_arithmetic(graph, config_, {.target = config_.target});
    return {report.layers.begin(), report.layers.end()};
  }
  if (config_.policy != PrecisionPolicy::INT8_QUANTIZED) {
    return explained(Conversion(graph, config_).plan);
  }
  return explained(quantize::Job(graph, stacked(config_.samples), quantization_for(graph, config_))
                       .run()
                       .plan());
}

Graph MixedPrecisionConverter::convert_graph(const Graph& graph) const {
  if (searches_for_speed(config_)) return fastest_model(graph, config_, {.target = config_.target});
  if (config_.policy != PrecisionPolicy::INT8_QUANTIZED) return narrow_floats(graph, config_);
  return when_specialized(graph, [config = config_](const Graph& model) {
    return Quantization(quantization_for(model, config))
        .convert_graph(model, stacked(config.samples));
  });
}

}  // namespace minitvm::precision
