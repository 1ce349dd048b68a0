#include "transform/quantize/editor.h"

#include "support/base/containers.h"
#include "support/base/error.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/use_def.h"

namespace minitvm::quantize {

bool has_marks(const ir::Module& module) {
  bool found = false;
  for_each_node(module.entry().body, [&](const ir::Node& node) { found |= is_marked(node); });
  return found;
}

int64_t input_position(const ir::Node& node, size_t operand) {
  const Ints* positions = setting_of<Ints>(node, "operands");
  return positions != nullptr ? positions->at(operand) : static_cast<int64_t>(operand);
}

Editor::Editor(const ir::Module& module, Rule rule)
    : module_(module),
      rule_(std::move(rule)),
      rewriter_(module.entry(), builder_,
                [this](ir::Rewriter&, const ir::Node& node, const ir::Op& op,
                       const ir::Values& operands) { return visit(node, op, operands); }),
      params_(builder_.parameters(module.entry().signature.params)),
      inputs_(module.inputs),
      outputs_(module.outputs) {
  optimize::for_each_layer(module.entry().body,
                           [&](const ir::Node& node) { layers_.insert(&node); });
  for (const ir::Input& input : inputs_) names_.insert(input.name);
  names_.insert(outputs_.begin(), outputs_.end());
}

ir::Module Editor::run(const std::function<void()>& at_end) {
  results_ = rewriter_.splice(module_.entry().body, params_);
  if (at_end) at_end();
  ir::Module edited{moved(builder_.finish(module_.entry().name, results_)), inputs_, outputs_};
  append(edited.functions, part(module_.functions, 1));
  edited = optimize::remove_dead_code(edited);
  turn_into_weights(edited);
  return optimize::without_spent_weights(module_, std::move(edited));
}

ir::Values Editor::visit(const ir::Node& node, const ir::Op& op, const ir::Values& operands) {
  if (!layers_.contains(&node)) return rewriter_.copy(node, op, operands);
  Current outer = std::exchange(current_, {&node, &op, operands});
  const nn::Arrays results = rule_(node, nn::arrays_of(builder_, operands));
  current_ = std::move(outer);
  return nn::values_of(results);
}

nn::Arrays Editor::copy() {
  return nn::arrays_of(builder_,
                       rewriter_.copy(*current_.node, op(), ir::Values(current_.operands)));
}

ir::Composite Editor::marked(const nn::Arrays& operands) const {
  const ir::Node& node = *current_.node;
  ir::Composite made = *node.as<ir::Composite>();
  if (!is_marked(node)) made.settings[kFileOperands] = std::ssize(node.operands);
  made.settings[kFileInputs] = file_inputs(operands);
  return made;
}

nn::Array Editor::with_operands(const nn::Arrays& operands, const Body& body) {
  const ir::Node& node = *current_.node;
  if (!body || !optimize::is_imported(node)) return results_with_operands(operands).at(0);
  const nn::Formula old_body = [&](const nn::Arrays& params) {
    return nn::Array(builder_, rewriter_.splice(node.regions[0], nn::values_of(params)).at(0));
  };
  return nn::composite(marked(operands), operands,
                       [&](const nn::Arrays& params) { return body(params, old_body); });
}

nn::Arrays Editor::results_with_operands(const nn::Arrays& operands) {
  const ir::Node& node = *current_.node;
  const ir::Values values = nn::values_of(operands);
  const auto old_body = [&](const ir::Values& params) {
    return rewriter_.splice(node.regions[0], params);
  };
  return nn::arrays_of(builder_, optimize::is_imported(node)
                                     ? builder_.composite(marked(operands), values, old_body)
                                     : rewriter_.copy(node, op(), values));
}

nn::Array Editor::add(const std::string& op_type, const nn::Arrays& operands,
                      const nn::Formula& formula, ir::Settings attributes) {
  attributes[kFileInputs] = file_inputs(operands);
  return nn::composite({"onnx." + op_type, std::move(attributes)}, operands, formula);
}

Ints Editor::file_inputs(const nn::Arrays& operands) const {
  const Ints* earlier = setting_of<Ints>(*current_.node, kFileInputs);
  return map_each(operands, [&](const nn::Array& operand) -> int64_t {
    const size_t i = index_of(current_.operands, operand.value());
    if (i == current_.operands.size()) return -1;
    return earlier != nullptr ? earlier->at(i) : input_position(*current_.node, i);
  });
}

std::string Editor::unused_name(const std::string& wish) {
  std::string name = wish;
  for (int i = 2; !names_.insert(name).second; ++i) name = fmt::format("{}_{}", wish, i);
  return name;
}

nn::Array Editor::weight(const std::string& wish, const Tensor& tensor) {
  auto [entry, end] = weights_.equal_range(wish);
  while (entry != end && entry->second.weight != tensor) ++entry;
  if (entry == end) entry = weights_.emplace(wish, ir::Input{unused_name(wish), tensor});
  const nn::Array constant = nn::constant(builder_, tensor);
  constants_[constant.value()] = &entry->second;
  return constant;
}

std::pair<std::string, nn::Array> Editor::add_input(const std::string& wish, const ir::Type& type) {
  inputs_.push_back({unused_name(wish)});
  return {inputs_.back().name, {builder_, builder_.parameter(type)}};
}

void Editor::add_output(const std::string& name, const nn::Array& value) {
  outputs_.push_back(unused_name(name));
  results_.push_back(value.value());
}

void Editor::turn_into_weights(ir::Module& module) const {
  ir::Function& entry = module.functions[0];
  std::map<const ir::Input*, ir::Value> params;
  const auto rebind = [&](ir::Values& values) {
    for (ir::Value& value : values) {
      const auto constant = constants_.find(value);
      if (constant == constants_.end()) continue;
      const auto [param, is_new] = params.emplace(constant->second, value);
      value = param->second;
      if (!is_new) continue;
      module.inputs.push_back(*constant->second);
      entry.body.params.push_back(value);
      entry.signature.params.push_back(entry.type(value));
    }
  };
  const std::function<void(ir::Region&)> sweep = [&](ir::Region& region) {
    std::erase_if(region.nodes, [&](const ir::Node& node) {
      return node.is<ir::Constant>() && constants_.contains(node.results[0]);
    });
    for (ir::Node& node : region.nodes) {
      rebind(node.operands);
      for (ir::Region& inner : node.regions) sweep(inner);
    }
    rebind(region.results);
  };
  sweep(entry.body);
}

}  // namespace minitvm::quantize
