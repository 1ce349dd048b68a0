#include "jobs/train/dataflow.h"

#include <algorithm>

#include "support/base/scalar.h"

namespace minitvm::training {
namespace {

bool is_opened(const ir::Node& node) {
  const auto* composite = node.as<ir::Composite>();
  return composite != nullptr && composite->tag.starts_with("onnx.") &&
         composite->tag.find("Norm") == std::string::npos && !multiplies(node);
}

}  // namespace

bool multiplies(const ir::Node& node) {
  return node.is<ir::Contract, ir::Conv>() ||
         (node.is<ir::Composite>() && std::ranges::any_of(node.regions[0].nodes, multiplies));
}

Dataflow::Dataflow(const ir::Module& module, const Ints& variables) : entry_(module.entry()) {
  add(entry_.body);
  for (int64_t i = 0; i < std::ssize(module.inputs); ++i) {
    const ir::Value param = entry_.body.params[i];
    const std::optional<Tensor>& weight = module.inputs[i].weight;
    if (weight && !contains(variables, i)) known_.emplace(param, &*weight);
    outermost_.emplace(param, param);
  }
  for (const ir::Node& node : entry_.body.nodes) {
    for (const ir::Value result : node.results) outermost_.emplace(resolved(result), result);
  }
}

void Dataflow::add(const ir::Region& region) {
  const auto alias = [&](const ir::Values& names, const ir::Values& values) {
    for (size_t i = 0; i < names.size(); ++i) aliases_.emplace(names[i], resolved(values[i]));
  };
  for (const ir::Node& node : region.nodes) {
    if (is_opened(node)) {
      alias(node.regions[0].params, node.operands);
      add(node.regions[0]);
      alias(node.results, node.regions[0].results);
      continue;
    }
    for (size_t i = 0; i < node.operands.size(); ++i)
      uses_.emplace(resolved(node.operands[i]), Use{&node, i});
    for (const ir::Value result : node.results) definitions_.emplace(result, &node);
    if (const auto* constant = node.as<ir::Constant>())
      known_.emplace(node.results[0], &constant->value);
    if (node.is<ir::Composite>()) continue;
    for (const ir::Region& inner : node.regions) add(inner);
  }
}

ir::Value Dataflow::resolved(ir::Value value) const {
  const auto found = aliases_.find(value);
  return found == aliases_.end() ? value : found->second;
}

std::optional<ir::Value> Dataflow::viewed(ir::Value value) const {
  const auto found = definitions_.find(resolved(value));
  if (found == definitions_.end() || !found->second->is<ir::Cast, ir::Reshape, ir::Broadcast>())
    return std::nullopt;
  return found->second->operands[0];
}

ir::Value Dataflow::origin(ir::Value value) const {
  while (const auto operand = viewed(value)) value = *operand;
  return resolved(value);
}

const ir::Node* Dataflow::definition(ir::Value value) const {
  const auto found = definitions_.find(origin(value));
  return found == definitions_.end() ? nullptr : found->second;
}

ir::Values Dataflow::operands(ir::Value value, ScalarOp op) const {
  const ir::Node* node = definition(value);
  return node != nullptr && node->op == ir::Op(ir::Map{op}) ? node->operands : ir::Values();
}

std::optional<double> Dataflow::number(ir::Value value) const {
  const auto found = known_.find(origin(value));
  if (found == known_.end() || found->second->size() == 0) return std::nullopt;
  const Tensor& tensor = *found->second;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (element(tensor, i) != element(tensor, 0)) return std::nullopt;
  }
  return element(tensor, 0).to_double();
}

std::optional<ir::Value> Dataflow::outermost(ir::Value value) const {
  const auto found = outermost_.find(resolved(value));
  if (found != outermost_.end()) return found->second;
  const auto operand = viewed(value);
  return operand ? outermost(*operand) : std::nullopt;
}

std::vector<Dataflow::Use> Dataflow::uses(ir::Value value) const {
  std::vector<Use> all;
  for (auto [entry, end] = uses_.equal_range(resolved(value)); entry != end; ++entry) {
    const auto [node, operand] = entry->second;
    const bool moves =
        node->is<ir::Cast, ir::Reshape, ir::Broadcast, ir::Transpose, ir::Slice, ir::Gather>();
    append(all, moves && operand == 0 ? uses(node->results[0]) : std::vector{entry->second});
  }
  return all;
}

}  // namespace minitvm::training
