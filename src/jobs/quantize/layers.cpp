#include "jobs/quantize/layers.h"

#include <array>
#include <cmath>
#include <variant>

#include "graph/ir/ir.h"
#include "graph/model/graph.h"
#include "jobs/train/constants.h"
#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::quantize {
namespace {

using edit::Node;
using training::holds_mask;

/// The first with a scale for each channel, and the first with blocks and 4 bits.
constexpr int64_t kOpset = 13;
constexpr int64_t kBlockOpset = 21;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && contains(ops, node.op_type);
}

std::map<std::string, size_t> producers_of(const edit::Model& model) {
  std::map<std::string, size_t> producers;
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    for (const std::string& output : model.nodes[i].outputs) producers[output] = i;
  }
  return producers;
}

/// Exporters give equal weights one name, and copy it.
void fold_identities(edit::Model& model) {
  std::erase_if(model.nodes, [&](const Node& node) {
    const bool copies =
        node.is("Identity") && model.weights.contains(node.inputs.at(0)) &&
        std::ranges::count(model.outputs, node.outputs.at(0), &edit::Port::name) == 0;
    if (copies) model.weights[node.outputs[0]] = model.weights.at(node.inputs[0]);
    return copies;
  });
}

/// Each channel is multiplied by its factor, and then has its offset added.
struct ChannelMap {
  std::vector<double> factors;
  std::vector<double> offsets;
};

std::optional<ChannelMap> map_of_batch_norm(const edit::Model& model, const Node& norm,
                                            int64_t channels) {
  const auto vectors =
      map_each(part(norm.inputs, 1), [&](const std::string& name) { return model.floats(name); });
  if (norm.outputs.size() != 1 || norm.integer("training_mode", 0) != 0 || vectors.size() != 4 ||
      std::ranges::any_of(vectors,
                          [&](const Tensor* v) { return v == nullptr || v->size() != channels; }))
    return std::nullopt;
  ChannelMap map;
  for (int64_t c = 0; c < channels; ++c) {
    const auto at = [&](size_t i) -> double { return vectors[i]->values<float>()[c]; };
    map.factors.push_back(at(0) / std::sqrt(at(3) + norm.number("epsilon", 1e-5)));
    map.offsets.push_back(at(1) - (at(2) * map.factors.back()));
  }
  return map;
}

/// What the node does to the result of a convolution by a filter of this shape, if it is such a
/// map.
std::optional<ChannelMap> channel_map(const edit::Model& model, const Node& node,
                                      const std::string& result, const Shape& filter) {
  const int64_t channels = filter[0];
  if (node.is("BatchNormalization")) return map_of_batch_norm(model, node, channels);
  const Tensor* vector = model.floats(node.inputs.at(node.inputs[0] == result ? 1 : 0));
  const Shape column = joined({channels}, Shape(filter.size() - 2, 1));
  if (vector == nullptr || io::first_non_finite(*vector) ||
      (vector->shape() != column && vector->shape() != joined({1}, column)))
    return std::nullopt;
  ChannelMap map{std::vector(channels, 1.0), std::vector(channels, 0.0)};
  std::ranges::copy(vector->values<float>(), (node.is("Mul") ? map.factors : map.offsets).begin());
  return map;
}

/// Says whether the node is now a part of the convolution.
bool fold_into(edit::Model& model, Node& conv, const Node& node) {
  const Tensor* filter = model.floats(conv.inputs.at(1));
  if (filter == nullptr || filter->size() == 0) return false;
  const int64_t channels = filter->shape()[0];
  const Tensor zeros(DataType::Float32, {channels});
  const Tensor* old_bias = conv.has_input(2) ? model.floats(conv.inputs[2]) : &zeros;
  const auto map = channel_map(model, node, conv.outputs.at(0), filter->shape());
  if (!map || old_bias == nullptr || old_bias->size() != channels) return false;
  Tensor scaled(DataType::Float32, filter->shape());
  Tensor bias(DataType::Float32, {channels});
  const int64_t length = filter->size() / channels;
  for (int64_t c = 0; c < channels; ++c) {
    const double factor = map->factors[c];
    bias.values<float>()[c] =
        static_cast<float>((old_bias->values<float>()[c] * factor) + map->offsets[c]);
    std::ranges::transform(filter->values<float>().subspan(c * length, length),
                           &scaled.values<float>()[c * length],
                           [&](float w) { return static_cast<float>(w * factor); });
  }
  conv.inputs = {
      conv.inputs[0],
      node.is("Add") ? conv.inputs[1] : model.add_weight(conv.inputs[1] + "_folded", {scaled}),
      model.add_weight(conv.name + "_bias", {bias})};
  conv.outputs = node.outputs;
  return true;
}

/// Folds batch norms into the convolutions before them, also those that are a Mul and an Add.
void fold_batch_norms(edit::Model& model) {
  const auto uses = model.uses();
  auto producers = producers_of(model);
  std::set<std::string> folded;
  for (const Node& node : model.nodes) {
    if (!is_one_of(node, {"BatchNormalization", "Mul", "Add"})) continue;
    for (const std::string& input : part(node.inputs, 0, node.is("BatchNormalization") ? 1 : 2)) {
      if (!producers.contains(input) || uses.at(input) != 1) continue;
      Node& conv = model.nodes[producers.at(input)];
      if (!conv.is("Conv") || !fold_into(model, conv, node)) continue;
      producers[node.outputs[0]] = producers.at(input);
      folded.insert(node.name);
    }
  }
  std::erase_if(model.nodes, [&](const Node& node) { return folded.contains(node.name); });
}

class LayerFinder {
 public:
  explicit LayerFinder(const edit::Model& model) : model_(model), producers_(producers_of(model)) {}

  std::optional<Layer> table(size_t position) const {
    constexpr int64_t kLeastSize = 4096;
    constexpr int64_t kLeastRow = 16;  // or the scales would outweigh what is saved
    const Node& node = model_.nodes[position];
    const Tensor* rows = node.is("Gather") ? model_.floats(node.inputs.at(0)) : nullptr;
    if (rows == nullptr || rows->shape().size() != 2 || node.integer("axis", 0) != 0 ||
        rows->size() < kLeastSize || rows->shape()[1] < kLeastRow) {
      return std::nullopt;
    }
    return Layer{.node = position, .weight = node.inputs[0], .order = {0, 1}};
  }

  /// Or else the reason why it is none.
  std::variant<Layer, std::string> product(size_t position) const {
    const Node& node = model_.nodes[position];
    if (!is_one_of(node, {"Conv", "Gemm", "MatMul"})) return node.op_type + " is not quantized";
    Layer layer{
        .node = position, .input = node.inputs.at(0), .channel_axis = node.is("Conv") ? 1 : -1};
    const Tensor* weight = find_weight(node.inputs.at(1), layer);
    if (weight == nullptr) {
      return model_.weights.contains(layer.weight) ? "its weights are not float32"
                                                   : "its second operand is no weight";
    }
    if (weight->size() == 0) return "its weights are empty";
    if (!layer.is_conv() && weight->shape().size() != 2) return "its weights are no matrix";
    if (node.integer("transA", 0) != 0 || node.number("alpha", 1) != 1 ||
        node.number("beta", 1) != 1) {
      return "it has transA, alpha or beta";
    }
    const bool is_by_output = layer.is_conv() || node.integer("transB", 0) != 0;
    layer.output_axis = layer.order[is_by_output ? 0 : 1];
    layer.input_axis = layer.order[is_by_output ? 1 : 0];
    if (!node.has_input(2)) return layer;
    layer.bias = node.inputs[2];
    const Tensor* bias = model_.floats(layer.bias);
    const int64_t outputs = weight->shape()[layer.output_axis];
    if (bias == nullptr || bias->size() != outputs ||
        (outputs > 1 && bias->shape().back() != outputs)) {
      return "its bias is no constant for each channel";
    }
    layer.is_masked = holds_mask(*bias);
    return layer;
  }

 private:
  /// Looks through transposes.
  const Tensor* find_weight(const std::string& name, Layer& layer) const {
    std::vector<const Node*> transposes;
    layer.weight = name;
    while (producers_.contains(layer.weight) &&
           model_.nodes[producers_.at(layer.weight)].is("Transpose")) {
      transposes.push_back(&model_.nodes[producers_.at(layer.weight)]);
      layer.weight = transposes.back()->inputs.at(0);
    }
    const Tensor* weight = model_.floats(layer.weight);
    if (weight == nullptr) return nullptr;
    layer.order = sequence(0, weight->shape().size());
    for (size_t i = transposes.size(); i-- > 0;) {
      const Ints order = transposes[i]->integers("perm");
      layer.order =
          order.empty() ? Ints(layer.order.rbegin(), layer.order.rend()) : pick(layer.order, order);
    }
    return weight;
  }

  const edit::Model& model_;
  std::map<std::string, size_t> producers_;
};

/// The names of the nodes that hold a product or a convolution, in order.
edit::Names multiplying_nodes(const Graph& graph) {
  edit::Names names;
  for (const ir::Function& function : module_of(graph).functions) {
    ir::for_each_node(function.body, [&](const ir::Node& node) {
      if (node.is<ir::Contract, ir::Conv>() && !contains(names, node.source))
        names.push_back(node.source);
    });
  }
  return names;
}

/// The tensors from which every path leads into a chosen layer, and so is rounded, before it comes
/// to an output or to a layer that stays float.
std::set<std::string> rounded_later(const Network& network, const Chosen& chosen) {
  const edit::Model& model = network.model;
  std::map<std::string, bool> is_chosen;
  for (size_t i = 0; i < network.layers.size(); ++i)
    is_chosen[network.name(i)] = chosen.contains(i);
  for (const precision::QuantizedLayer& layer : network.left_out) is_chosen[layer.node] = false;
  auto uses_left = model.uses();
  std::set<std::string> found;
  for (size_t i = model.nodes.size(); i-- > 0;) {
    const Node& node = model.nodes[i];
    const auto is_found = [&](const std::string& name) { return uses_left[name] == 0; };
    const auto layer = is_chosen.find(node.name);
    if (layer == is_chosen.end() ? !std::ranges::all_of(node.outputs, is_found) : !layer->second)
      continue;
    for (const std::string& input : node.inputs) {
      if (--uses_left[input] == 0) found.insert(input);
    }
  }
  return found;
}

/// A convolution's result, after the Relu or Clip that is its only reader if it has one.
std::string activated_result(const edit::Model& model, const Node& conv,
                             const std::map<std::string, int>& uses) {
  const std::string& result = conv.outputs.at(0);
  const auto reader = std::ranges::find_if(model.nodes, [&](const Node& node) {
    return is_one_of(node, {"Relu", "Clip"}) && node.inputs.at(0) == result;
  });
  return reader != model.nodes.end() && uses.at(result) == 1 ? reader->outputs.at(0) : result;
}

}  // namespace

Network::Network(const Graph& graph, const precision::QuantizationConfig& config)
    : model(graph,
            config.weight_bits <= 4 || config.block_size.value_or(0) != 0 ? kBlockOpset : kOpset) {
  for (const std::string& name : config.keep_float) {
    if (std::ranges::count(model.nodes, name, &Node::name) == 0)
      fail("the model has no node named '{}'", name);
  }
  fold_identities(model);
  fold_batch_norms(model);
  const LayerFinder finder(model);
  edit::Names others = multiplying_nodes(model.graph());
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    const Node& node = model.nodes[i];
    const std::optional<Layer> table = finder.table(i);
    if (std::erase(others, node.name) == 0 && !table) continue;
    std::variant<Layer, std::string> found = table ? *table : finder.product(i);
    // A scale that reached the mask would leave no steps for the other values.
    if (const auto* layer = std::get_if<Layer>(&found);
        layer != nullptr && holds_mask(*model.floats(layer->weight)))
      found = "its weights hold a mask, or are not finite";
    if (config.keep_float.contains(node.name)) found = "asked for";
    if (const auto* layer = std::get_if<Layer>(&found)) {
      layers.push_back(*layer);
    } else {
      left_out.push_back({node.name, node.op_type, "float32", std::get<std::string>(found)});
    }
  }
  for (const std::string& name : others)
    left_out.push_back({name, "", "float32", "it is inside a branch, a loop or a function"});
}

Chosen all_layers(const Network& network) {
  const Ints all = sequence(0, network.layers.size());
  return {all.begin(), all.end()};
}

size_t carried_inputs(const Node& node) {
  if (is_one_of(node, {"Add", "Concat"})) return node.inputs.size();
  return keeps_scale(node) || is_one_of(node, {"AveragePool", "GlobalAveragePool", "ReduceMean"})
             ? 1
             : 0;
}

bool keeps_scale(const Node& node) {
  return node.outputs.size() == 1 &&
         is_one_of(node, {"MaxPool", "GlobalMaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze",
                          "Transpose"});
}

Placement::Placement(const Network& network, const Chosen& chosen) {
  const edit::Model& model = network.model;
  for (const size_t i : chosen) {
    const Layer& layer = network.layers[i];
    if (!layer.is_table()) quantized.insert(layer.input);
    if (layer.is_conv())
      around_convolutions.insert({layer.input, network.node(layer).outputs.at(0)});
  }
  // It joins the node before it, so nothing is rounded between the two.
  const auto is_epilogue = [&](const Node& node) {
    const Tensor* bias = node.is("Add") ? model.floats(node.inputs.at(1)) : nullptr;
    return is_one_of(node, {"Relu", "Clip"}) || (bias != nullptr && !holds_mask(*bias));
  };
  const auto activations = [&](const Node& node) {
    return part(node.inputs, 0, is_epilogue(node) ? 1 : carried_inputs(node));
  };
  const auto can_carry = [&](const Node& node) {
    const edit::Names inputs = activations(node);
    return !inputs.empty() && std::ranges::all_of(inputs, [&](const std::string& name) {
      return around_convolutions.contains(name);
    });
  };
  for (const Node& node : model.nodes) {
    if (can_carry(node)) around_convolutions.insert(node.outputs.at(0));
  }
  std::set<std::string> wanted = quantized;
  for (size_t i = model.nodes.size(); i-- > 0;) {
    const Node& node = model.nodes[i];
    if (!can_carry(node) || !wanted.contains(node.outputs[0])) continue;
    const edit::Names inputs = activations(node);
    wanted.insert(inputs.begin(), inputs.end());
    if (is_epilogue(node)) continue;
    carriers.insert(i);
    quantized.insert(inputs.begin(), inputs.end());
  }
  const auto uses = model.uses();
  const std::set<std::string> rounded = rounded_later(network, chosen);
  for (const size_t i : chosen) {
    const Layer& layer = network.layers[i];
    if (!layer.is_conv() || layer.is_masked) continue;
    const std::string result = activated_result(model, network.node(layer), uses);
    if (rounded.contains(result)) rounded_results.insert(result);
  }
  quantized.insert(rounded_results.begin(), rounded_results.end());
}

}  // namespace minitvm::quantize
