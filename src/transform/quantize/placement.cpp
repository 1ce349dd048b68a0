#include "transform/quantize/placement.h"

#include <map>

#include "support/base/containers.h"
#include "transform/quantize/masks.h"

namespace minitvm::quantize {
namespace {

/// The values from which every path leads into a chosen layer, and so is rounded, before it comes
/// to an output or to a layer that stays float.
std::set<ir::Value> rounded_later(const Network& network, const Chosen& chosen) {
  std::map<const ir::Node*, bool> is_chosen;
  for (size_t i = 0; i < network.float_plan.size(); ++i) {
    is_chosen[network.float_plan[i].at] = chosen.contains(i);
  }
  std::map<ir::Value, int> rounded_uses;
  const auto is_found = [&](ir::Value value) {
    return rounded_uses[value] == network.use_def.uses(value);
  };
  std::set<ir::Value> found;
  for (size_t i = network.nodes.size(); i-- > 0;) {
    const ir::Node& node = *network.nodes[i];
    const auto layer = is_chosen.find(&node);
    const bool rounds =
        layer != is_chosen.end() ? layer->second : std::ranges::all_of(node.results, is_found);
    if (!rounds || optimize::is_container(node)) continue;
    for (const ir::Value operand : node.operands) {
      ++rounded_uses[operand];
      if (is_found(operand)) found.insert(operand);
    }
  }
  return found;
}

}  // namespace

ir::Value activated_result(const Network& network, const Layer& conv) {
  const ir::Node* reader = network.use_def.only_reader(conv.result());
  const bool activates = reader != nullptr && is_one_of(*reader, {"Relu", "Clip"}) &&
                         reader->operands[0] == conv.result();
  return activates ? reader->results[0] : conv.result();
}

size_t carried_operands(const ir::Node& node) {
  if (is_one_of(node, {"Add", "Concat"})) return node.operands.size();
  const bool averages = is_one_of(node, {"AveragePool", "GlobalAveragePool", "ReduceMean"});
  return averages || keeps_scale(node) ? 1 : 0;
}

bool keeps_scale(const ir::Node& node) {
  return node.results.size() == 1 &&
         is_one_of(node, {"MaxPool", "GlobalMaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze",
                          "Transpose"});
}

Placement::Placement(const Network& network, const Chosen& chosen,
                     const std::set<ir::Value>& uneven) {
  for (const size_t i : chosen) {
    const Layer& layer = network.layers[i];
    for (const ir::Value input : layer.calibrated_inputs()) quantized.insert(input);
    if (layer.is_conv()) around_convolutions.insert({layer.input, layer.result()});
  }
  // An epilogue is fused into the node before it, so nothing is rounded between the two.
  const auto is_epilogue = [&](const ir::Node& node) {
    const bool adds = is_one_of(node, {"Add"}) && node.operands.size() == 2;
    const Tensor* bias = adds ? floats_of(network.use_def, node.operands[1]) : nullptr;
    return is_one_of(node, {"Relu", "Clip"}) || (bias != nullptr && !holds_mask(*bias));
  };
  const auto activations = [&](const ir::Node& node) {
    return part(node.operands, 0, is_epilogue(node) ? 1 : carried_operands(node));
  };
  const auto can_carry = [&](const ir::Node& node) {
    const auto is_around = [&](ir::Value value) { return around_convolutions.contains(value); };
    if (node.operands.empty() || !is_around(node.operands[0])) return false;
    const ir::Values inputs = activations(node);
    return !inputs.empty() && std::ranges::all_of(inputs, is_around);
  };
  for (const ir::Node* node : network.nodes) {
    if (can_carry(*node)) around_convolutions.insert(node->results.at(0));
  }

  std::set<ir::Value> wanted = quantized;
  for (size_t i = network.nodes.size(); i-- > 0;) {
    const ir::Node& node = *network.nodes[i];
    if (!can_carry(node) || !wanted.contains(node.results[0])) continue;
    const ir::Values inputs = activations(node);
    wanted.insert(inputs.begin(), inputs.end());
    if (is_epilogue(node)) continue;
    carriers.insert(&node);
    quantized.insert(inputs.begin(), inputs.end());
  }

  const std::set<ir::Value> rounded = rounded_later(network, chosen);
  for (const size_t i : chosen) {
    const Layer& layer = network.layers[i];
    if (layer.kind != Layer::Kind::Conv || layer.is_masked) continue;
    const ir::Value result = activated_result(network, layer);
    if (rounded.contains(result) && !uneven.contains(result)) rounded_results.insert(result);
  }
  quantized.insert(rounded_results.begin(), rounded_results.end());
}

}  // namespace minitvm::quantize
