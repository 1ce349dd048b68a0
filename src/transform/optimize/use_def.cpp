#include "transform/optimize/use_def.h"

#include <array>

#include "graph/ir/markers.h"
#include "support/base/containers.h"

namespace minitvm::optimize {

bool is_imported(const ir::Node& node) {
  return node.is<ir::Composite>() && node.as<ir::Composite>()->tag.starts_with("onnx.");
}

bool is_container(const ir::Node& node) {
  constexpr std::array<std::string_view, 4> kTags{ir::kCheckpoint, "onnx.If", "onnx.Loop",
                                                  "onnx.Scan"};
  return node.is<ir::If, ir::While, ir::Scan>() ||
         (node.is<ir::Composite>() && contains(kTags, node.as<ir::Composite>()->tag));
}

void for_each_layer(const ir::Region& region, const std::function<void(const ir::Node&)>& visit) {
  for (const ir::Node& node : region.nodes) {
    visit(node);
    if (!is_container(node)) continue;
    for (const ir::Region& inner : node.regions) for_each_layer(inner, visit);
  }
}

UseDef::UseDef(const ir::Module& module, const ir::Function& function)
    : facts_(function.types.size()) {
  if (&function == &module.entry()) {
    for (size_t i = 0; i < module.inputs.size(); ++i) {
      facts_[id(function.body.params[i])].input = &module.inputs[i];
    }
  }
  const auto count = [&](const ir::Values& values) {
    for (const ir::Value value : values) ++facts_[id(value)].uses;
  };
  count(function.body.results);
  for_each_node(function.body, [&](const ir::Node& node) {
    count(node.operands);
    for (const ir::Region& region : node.regions) count(region.results);
    for (const ir::Value result : node.results) facts_[id(result)].producer = &node;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      facts_[id(node.operands[i])].readers.push_back(&node);
      if (node.is<ir::Composite>()) facts_[id(node.regions[0].params[i])].argument = {&node, i};
    }
  });
}

const ir::Node* UseDef::only_reader(ir::Value value) const {
  return uses(value) == 1 && readers(value).size() == 1 ? readers(value)[0] : nullptr;
}

ir::Value UseDef::origin(ir::Value value) const {
  while (const auto& operand = argument(value)) value = operand->value();
  return value;
}

const Tensor* UseDef::tensor(ir::Value value) const {
  const Facts& known = facts(origin(value));
  if (known.input != nullptr) return known.input->weight ? &*known.input->weight : nullptr;
  if (known.producer == nullptr) return nullptr;
  if (is_tagged(*known.producer, "onnx.Constant")) {
    return tensor(known.producer->regions[0].results[0]);
  }
  const auto* constant = known.producer->as<ir::Constant>();
  return constant != nullptr ? &constant->value : nullptr;
}

ir::Module without_spent_weights(const ir::Module& before, ir::Module after) {
  const UseDef was(before, before.entry());
  const UseDef is(after, after.entry());
  ir::Function& entry = after.functions[0];
  Ints kept;
  for (size_t i = 0; i < after.inputs.size(); ++i) {
    const int uses = is.uses(entry.body.params[i]);
    const bool has_lost_uses = i < before.inputs.size() && before.inputs[i].weight &&
                               uses < was.uses(before.entry().body.params[i]);
    if (has_lost_uses) after.inputs[i].overridable = false;
    if (!has_lost_uses || uses > 0) kept.push_back(static_cast<int64_t>(i));
  }
  after.inputs = pick(after.inputs, kept);
  entry.body.params = pick(entry.body.params, kept);
  entry.signature.params = pick(entry.signature.params, kept);
  return after;
}

}  // namespace minitvm::optimize
