// Everything to be folded in a function is gathered into one graph, which is compiled and run like
// any other. So weights are transformed at full speed, by the code that would have run anyway.

#include <algorithm>

#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// A result may have this many elements even if it is larger than what it is made from.
constexpr int64_t kSmall = 1 << 18;

/// Finds the nodes that are computed from constants alone, in the order in which they run.
class ConstantValues {
 public:
  explicit ConstantValues(const Function& function)
      : function_(function), source_elements_(function.types.size(), -1) {
    for_each_node(function.body, [&](const Node& node) { consider(node); });
  }

  bool contains(Value value) const { return source_elements_[id(value)] >= 0; }
  const std::vector<const Node*>& nodes() const { return nodes_; }

  bool is_worth_storing(const Node& node) const {
    const Value value = node.results[0];
    const bool widens =
        node.is<Cast>() && size(value) > 1 &&
        is_widening(function_.type(node.operands[0]).dtype, function_.type(value).dtype);
    return !node.is<Constant, Broadcast>() && !widens && !positions_.contains(value) &&
           size(value) <= std::max(source_elements_[id(value)], kSmall);
  }

 private:
  int64_t size(Value value) const { return product(function_.type(value).shape).constant_term(); }

  void consider(const Node& node) {
    SymbolSet symbols;
    collect_symbols(node.op, symbols);
    if (node.results.size() != 1 || !node.regions.empty() || node.is<Call>() || !symbols.empty() ||
        !function_.type(node.results[0]).is_tensor() ||
        !std::ranges::all_of(node.operands, [&](Value operand) { return contains(operand); })) {
      return;
    }
    int64_t sources = node.is<Constant>() ? size(node.results[0]) : 0;
    for (const Value operand : std::set(node.operands.begin(), node.operands.end())) {
      sources = std::min(sources + source_elements_[id(operand)], kMaxExtent);
    }
    // Weights that are padded to whole panels are little larger, and must not be copied at each
    // run.
    if (node.is<Pad>() && size(node.results[0]) <= 2 * size(node.operands[0])) {
      sources += std::max<int64_t>(size(node.results[0]) - size(node.operands[0]), 0);
    }
    source_elements_[id(node.results[0])] = sources;
    nodes_.push_back(&node);
    if (is_position(node)) positions_.insert(node.results[0]);
  }

  /// A kernel computes a position for nothing, and can tell from it which scores a mask hides.
  bool is_position(const Node& node) const {
    const auto is_known = [&](Value x) { return positions_.contains(x); };
    const auto is_offset = [&](Value x) { return is_known(x) || source_elements_[id(x)] == 1; };
    const bool shifts = node.op == Op(Map{ScalarOp::Add}) || node.op == Op(Map{ScalarOp::Sub});
    return node.is<Iota>() || ((shifts || node.is<Reshape, Broadcast>()) &&
                               std::ranges::any_of(node.operands, is_known) &&
                               std::ranges::all_of(node.operands, is_offset));
  }

  const Function& function_;
  /// How many constant elements each value is computed from, or -1 if it depends on an input.
  Ints source_elements_;
  std::vector<const Node*> nodes_;
  std::set<Value> positions_;
};

/// Chooses the values to store as constants: the last ones before the rest of the function. Where
/// one is not worth storing, such as a broadcast, its operands are considered in its place.
Values frontier(const Function& function, const ConstantValues& constants) {
  std::set<Value> needed(function.body.results.begin(), function.body.results.end());
  for_each_node(function.body, [&](const Node& node) {
    for (const Region& region : node.regions)
      needed.insert(region.results.begin(), region.results.end());
    if (node.results.empty() || !constants.contains(node.results[0])) {
      needed.insert(node.operands.begin(), node.operands.end());
    }
  });
  Values chosen;
  for (auto node = constants.nodes().rbegin(); node != constants.nodes().rend(); ++node) {
    if (!needed.contains((*node)->results[0])) continue;
    if (constants.is_worth_storing(**node)) {
      chosen.push_back((*node)->results[0]);
    } else {
      needed.insert((*node)->operands.begin(), (*node)->operands.end());
    }
  }
  return chosen;
}

std::map<Value, Tensor> compute(const ConstantValues& constants, const Values& wanted,
                                const CompileAndRun& run) {
  if (wanted.empty()) return {};
  Module module;
  Builder builder;
  std::vector<Tensor> inputs;
  std::map<Value, Value> copies;
  const auto copies_of = [&](const Values& values) {
    return map_each(values, [&](Value value) { return copies.at(value); });
  };
  for (const Node* node : constants.nodes()) {
    const auto* constant = node->as<Constant>();
    builder.source = node->source;
    if (constant == nullptr || constant->value.size() == 1) {
      copies[node->results[0]] = builder.apply(node->op, copies_of(node->operands));
      continue;
    }
    // The constant is passed as an input, so that it is not copied into a library, and so that
    // constants of equal shapes share their kernels.
    const Tensor& tensor = inputs.emplace_back(constant->value);
    copies[node->results[0]] =
        builder.parameter(Type::tensor(tensor.dtype(), to_dims(tensor.shape())));
    module.inputs.push_back({std::to_string(inputs.size())});
  }
  module.outputs = map_each(wanted, [](Value value) { return std::to_string(id(value)); });
  module.functions.push_back(builder.finish("constants", copies_of(wanted)));

  const std::vector<Tensor> outputs = run(remove_dead_code(module), inputs);
  std::map<Value, Tensor> tensors;
  for (size_t i = 0; i < wanted.size(); ++i) tensors.emplace(wanted[i], outputs[i]);
  return tensors;
}

}  // namespace

Module fold_constants(const Module& module, const CompileAndRun& run) {
  return rewrite_each(module, [&](const Function& function) {
    const ConstantValues constants(function);
    return [tensors = compute(constants, frontier(function, constants), run)](
               Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
      const auto folded = node.results.empty() ? tensors.end() : tensors.find(node.results[0]);
      if (folded == tensors.end()) return rewriter.copy(node, op, operands);
      return rewriter.builder().emit(Constant{folded->second});
    };
  });
}

}  // namespace minitvm::optimize
