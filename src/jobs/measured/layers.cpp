#include "jobs/measured/layers.h"

#include <ranges>
#include <set>

#include "graph/model/graph.h"
#include "jobs/quantize/calibration.h"
#include "support/base/progress.h"
#include "transform/precision/casts.h"
#include "transform/precision/config.h"
#include "transform/precision/operations.h"
#include "transform/quantize/qdq.h"

namespace minitvm::precision {
namespace {

PrecisionConfig weighing_costs(PrecisionConfig config, const ir::Module& module) {
  for (const auto& [name, type] : config.node_hints) expect_node(module, name);
  config.policy = PrecisionPolicy::AUTO_MIXED;
  return config;
}

/// The type that the planner knows a float arithmetic by.
LayerType planned_as(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::NarrowWeights: return {.has_narrow_weights = true};
    case Arithmetic::Int16: return {true, DataType::Int16};
    case Arithmetic::BFloat16: return {true, DataType::BFloat16};
    default: return {};
  }
}

}  // namespace

Layers::Layers(const Graph& model, PrecisionConfig config, const CompileOptions& options,
               const Runs& calibration)
    : config_(weighing_costs(std::move(config), module_of(model))),
      quantization_{.compile = options, .progress = report_progress},
      network_(model, quantization_) {
  offer_floats();
  if (!calibration.empty() && !network_.layers.empty()) offer_integers(calibration);
  keep_sizes_exact();
}

void Layers::offer_floats() {
  const Hazards hazards(network_.module, config_.narrow_type);
  for (const Arithmetic arithmetic :
       {Arithmetic::NarrowWeights, Arithmetic::Int16, Arithmetic::BFloat16}) {
    const LayerType type = planned_as(arithmetic);
    for (const Choice& choice :
         make_plan(network_.module, hazards, config_, [&](const std::string&) { return type; })) {
      if (!is_product(*choice.at) && !is_built_on_products(*choice.at)) continue;
      const auto [entry, is_new] = by_name_.emplace(choice.node, layers_.size());
      if (is_new) {
        const auto fixed = choice.is_hinted ? std::pair(choice.weights, choice.activations)
                                            : std::pair(kWide, kWide);
        layers_.push_back({choice, {{Arithmetic::Float32, fixed}}});
      }
      const bool applies =
          type.factors ? choice.activations == type.factors : choice.weights != kWide;
      if (applies && !choice.is_hinted) {
        layers_[entry->second].types[arithmetic] = {choice.weights, choice.activations};
      }
    }
  }
}

void Layers::offer_integers(const Runs& calibration) {
  const auto each_run = [&](const std::string& activity, const auto& visit) {
    for (size_t i = 0; i < calibration.size(); ++i) {
      report_progress(activity, static_cast<double>(i) / static_cast<double>(calibration.size()));
      visit(calibration[i]);
    }
  };
  rounding_.emplace(network_, quantize::calibrate(network_, each_run, quantization_),
                    quantization_);
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    const Choice& choice = network_.float_plan[i];
    if (!by_name_.contains(choice.node) || network_.layers[i].is_table() ||
        rounding_->activations.unreached.contains(i) || config_.node_hints.contains(choice.node) ||
        operation_hint(config_, choice.operation) ||
        listing_of(config_, is_product(*choice.at) ? choice.operation : "matmul") !=
            Listing::Narrow) {
      continue;
    }
    Layer& layer = layers_[by_name_.at(choice.node)];
    layer.quantized.insert(i);
    layer.types[Arithmetic::StaticInt8] = {DataType::Int8, DataType::Int8};
    if (network_.layers[i].kind != quantize::Layer::Kind::Attention) {
      layer.types[Arithmetic::DynamicInt8] = {DataType::Int8, DataType::Int8};
    }
  }
}

/// Where a size is computed from data, as a speech model's length is, any rounding before it can
/// change the outputs' shapes. A few samples would not show how often.
void Layers::keep_sizes_exact() {
  std::set<ir::Value> needed;
  for (const ir::Node& node : std::views::reverse(network_.module.entry().body.nodes)) {
    const auto is_needed = [&](ir::Value value) { return needed.contains(value); };
    const auto is_open_in_result = [&](const Symbol& size) {
      const ir::Function& entry = network_.module.entry();
      return std::ranges::any_of(ir::extents_of(entry.types_of(entry.body.results)),
                                 [&](const Dim& extent) { return mentions(extent, size); });
    };
    if (std::ranges::none_of(node.results, is_needed) &&
        std::ranges::none_of(node.binds, is_open_in_result)) {
      continue;
    }
    for (const ir::Value value : ir::uses_of(node)) needed.insert(value);
    is_or_holds(node, [&](const ir::Node& inner) {
      if (inner.source.empty() || !by_name_.contains(inner.source)) return false;
      Layer& layer = layers_[by_name_.at(inner.source)];
      std::erase_if(layer.types,
                    [](const auto& type) { return type.first != Arithmetic::Float32; });
      layer.node.reason = "the shape of an output depends on it";
      return false;
    });
  }
}

std::vector<Arithmetic> Layers::everywhere(Arithmetic arithmetic) const {
  return map_each(layers_, [&](const Layer& layer) {
    return layer.types.contains(arithmetic) ? arithmetic : Arithmetic::Float32;
  });
}

Graph Layers::model_with(const std::vector<Arithmetic>& choice) const {
  Plan integers = network_.float_plan;
  quantize::Chosen dynamic;
  for (size_t i = 0; i < choice.size(); ++i) {
    for (const size_t k : is_int8(choice[i]) ? layers_[i].quantized : quantize::Chosen()) {
      integers[k].set(DataType::Int8, DataType::Int8, "");
      if (choice[i] == Arithmetic::DynamicInt8) dynamic.insert(k);
    }
  }
  const ir::Module module = network_.chosen_by(integers).empty()
                                ? network_.module
                                : quantize::quantized_model(rounding_.value(), integers, dynamic);
  const Hazards hazards(module, config_.narrow_type);
  const Plan floats = make_plan(module, hazards, config_, [&](const std::string& node) {
    if (!by_name_.contains(node)) return LayerType();
    LayerType type = planned_as(choice[by_name_.at(node)]);
    type.is_vetted = type.factors.has_value();
    return type;
  });
  const auto is_wide = [](const Choice& each) { return each.weights == kWide; };
  // Without casts, the model can still be saved as an edit of its own file.
  return std::ranges::all_of(floats, is_wide)
             ? network_.graph_of(module)
             : graph_of(apply_plan(module, hazards, floats, false));
}

}  // namespace minitvm::precision
