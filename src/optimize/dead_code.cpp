#include <algorithm>

#include "optimize/passes.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

class Sweeper {
 public:
  explicit Sweeper(const Function& function) : function_(function), live_(function.types.size()) {}

  /// From the end, so that every user is seen before what it uses.
  void sweep(Region& region) {
    use(region.results);
    std::vector<Node> kept;
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      if (!is_needed(*node)) continue;
      for (Region& inner : node->regions) sweep(inner);
      use(joined(node->operands, node->results));
      collect_symbols(node->op, symbols_);
      if (const auto* call = node->as<Call>()) callees.push_back(call->callee);
      kept.push_back(std::move(*node));
    }
    std::ranges::reverse(kept);
    region.nodes = std::move(kept);
  }

  std::vector<std::string> callees;

 private:
  void use(const Values& values) {
    for (const Value value : values) live_[id(value)] = true;
    for (const Dim& extent : extents_of(function_.types_of(values)))
      collect_symbols(extent, symbols_);
  }

  bool is_needed(const Node& node) const {
    return node.is<Require, Composite>() ||
           std::ranges::any_of(node.results, [&](Value value) { return live_[id(value)]; }) ||
           std::ranges::any_of(node.binds, [&](const Symbol& s) { return symbols_.contains(s); });
  }

  const Function& function_;
  std::vector<bool> live_;
  SymbolSet symbols_;
};

}  // namespace

Module remove_dead_code(const Module& module) {
  Module result{{}, module.inputs, module.outputs};
  std::vector<std::string> reached{module.entry().name};
  for (size_t i = 0; i < reached.size(); ++i) {
    Function& function = result.functions.emplace_back(module.function(reached[i]));
    Sweeper sweeper(function);
    sweeper.sweep(function.body);
    for (const std::string& callee : sweeper.callees) {
      if (!contains(reached, callee)) reached.push_back(callee);
    }
  }
  return result;
}

}  // namespace minitvm::optimize
