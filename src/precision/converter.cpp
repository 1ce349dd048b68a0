#include <minitvm/precision.h>
#include <minitvm/quantization.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/suggestion.h"
#include "graph/graph.h"
#include "graph/open_model.h"
#include "precision/batch_norm.h"
#include "precision/casts.h"
#include "precision/measure.h"
#include "precision/operations.h"
#include "precision/plan.h"

namespace minitvm::precision {
namespace {

void expect_hint(std::string_view name, DataType type) {
  if (type != kWide && !is_narrow_float(type)) {
    fail("the precision of '{}' must be float32, float16 or bfloat16, not {}", name, name_of(type));
  }
}

void expect_node(const ir::Module& module, std::string_view name) {
  if (!has_node(module, name)) fail("the model has no node named '{}'", name);
}

void expect_valid(const PrecisionConfig& config) {
  if (!is_narrow_float(config.narrow_type)) {
    fail("the narrow type must be float16 or bfloat16, not {}", name_of(config.narrow_type));
  }
  if (!(config.tolerance > 0)) fail("the tolerance must be positive, not {}", config.tolerance);
  if (!(config.loss_scale > 0) || std::isinf(config.loss_scale)) {
    fail("the loss scale must be positive and finite, not {}", config.loss_scale);
  }
  for (const auto& [name, type] : config.node_hints) expect_hint(name, type);
  for (const auto& [name, type] : config.operation_hints) expect_hint(name, type);
}

bool changes_nothing(const PrecisionConfig& config) {
  return config.policy == PrecisionPolicy::FP32_ONLY && config.node_hints.empty() &&
         config.operation_hints.empty();
}

ir::Module prepared(const ir::Module& module, const PrecisionConfig& config) {
  for (const auto& [name, type] : config.node_hints) expect_node(module, name);
  if (config.master_weights || config.policy == PrecisionPolicy::FP32_ONLY) return module;
  // A batch norm that the user has asked something of has to stay.
  return fold_batch_norms(module, [&](const ir::Node& node) {
    const std::string operation = operation_of(node);
    return family_of(operation) == "batchnorm" && !config.node_hints.contains(node.source) &&
           !operation_hint(config, operation) && listing_of(config, operation) == Listing::Narrow;
  });
}

/// The runs as one data set.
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

Quantization quantization_for(const Graph& graph, const PrecisionConfig& config) {
  if (config.master_weights) fail("int8 has no gradients: use quantization-aware training");
  QuantizationConfig settings{
      .mode = config.samples.empty() ? QuantizationMode::Dynamic : QuantizationMode::Static,
      .calibration_share = 1};
  const auto keep = [&](const std::string& node, DataType type) {
    if (type != kWide) fail("beside int8, the hint for '{}' can only be float32", node);
    settings.keep_float.insert(node);
  };
  for (const auto& [node, type] : config.node_hints) keep(node, type);
  for (const ir::Node& node : module_of(graph).entry().body.nodes) {
    if (const auto hint = operation_hint(config, operation_of(node))) keep(node.source, *hint);
  }
  return Quantization(settings);
}

/// A module with the types chosen for it.
struct Conversion {
  Conversion(const Graph& graph, const PrecisionConfig& config)
      : module(prepared(module_of(graph), config)),
        hazards(module, config.narrow_type),
        plan(make_plan(module, hazards, config)) {
    if (config.policy == PrecisionPolicy::DYNAMIC_MIXED)
      plan = measured(module, hazards, plan, config);
  }

  ir::Module module;
  Hazards hazards;
  Plan plan;
};

}  // namespace

PrecisionConfig PrecisionConfig::named(std::string_view name) {
  using enum PrecisionPolicy;
  if (name == "fp32") return {};
  if (name == "fp16") return {.policy = MIXED_FP16};
  if (name == "bf16") return {.policy = MIXED_FP16, .narrow_type = DataType::BFloat16};
  if (name == "auto") return {.policy = AUTO_MIXED};
  if (name == "measured") return {.policy = DYNAMIC_MIXED};
  if (name == "int8") return {.policy = INT8_QUANTIZED};
  fail("unknown precision '{}': choose from fp32, fp16, bf16, auto, measured and int8{}", name,
       suggestion(name, {"fp32", "fp16", "bf16", "auto", "measured", "int8"}));
}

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
  expect_settled(graph);
  expect_node(module_of(graph), node);
  if (config_.policy == PrecisionPolicy::INT8_QUANTIZED) {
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
  expect_settled(graph);
  if (config_.policy == PrecisionPolicy::INT8_QUANTIZED) {
    const QuantizationReport report =
        quantization_for(graph, config_).quantize(graph, stacked(config_.samples));
    return map_each(report.layers, [](const QuantizedLayer& layer) {
      return NodePrecision{layer.node, layer.operation,
                           layer.type == "float32" ? kWide : DataType::Int8,
                           layer.type == "int8" ? DataType::Int8 : kWide, layer.reason};
    });
  }
  return map_each(Conversion(graph, config_).plan,
                  [](const NodePrecision& choice) { return choice; });
}

Graph MixedPrecisionConverter::convert_graph(const Graph& graph) const {
  if (changes_nothing(config_)) return graph;
  return when_settled(graph, [config = config_](const Graph& model) {
    if (config.policy == PrecisionPolicy::INT8_QUANTIZED) {
      return quantization_for(model, config).convert_graph(model, stacked(config.samples));
    }
    const Conversion conversion(model, config);
    return graph_of(
        apply_plan(conversion.module, conversion.hazards, conversion.plan, config.master_weights));
  });
}

}  // namespace minitvm::precision
