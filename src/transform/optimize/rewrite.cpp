#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {

using namespace ir;

Module rewrite_each(const Module& module,
                    const std::function<Rewriter::Rule(const Function&)>& make_rule) {
  const Function& entry = module.entry();
  Builder builder;
  const Values params = builder.parameters(entry.signature.params);
  const Values results = Rewriter(entry, builder, make_rule(entry)).splice(entry.body, params);
  Module rewritten{moved(builder.finish(entry.name, results)), module.inputs, module.outputs};
  for (size_t i = 1; i < module.functions.size(); ++i) {
    rewritten.functions.push_back(rewrite(module.functions[i], make_rule(module.functions[i])));
  }
  return rewritten;
}

const Tensor* constant_of(const Builder& builder, Value value) {
  const Node* node = defined_by<Constant>(builder, value);
  return node != nullptr ? &node->as<Constant>()->value : nullptr;
}

std::optional<double> splat_of(const Builder& builder, Value value) {
  const Node* spread = defined_by<Broadcast>(builder, value);
  const Tensor* constant = constant_of(builder, spread != nullptr ? spread->operands[0] : value);
  if (constant == nullptr || constant->size() != 1) return std::nullopt;
  return element(*constant, 0).to_double();
}

nn::Array marked(std::string_view tag, const nn::Array& x) {
  return nn::composite({std::string(tag)}, {x}, [](const nn::Arrays& same) { return same[0]; });
}

}  // namespace minitvm::optimize
