#include "graph/ir/ir.h"

#include "support/base/error.h"

namespace minitvm::ir {

Types Function::types_of(const Values& values) const {
  return map_each(values, [&](Value value) { return type(value); });
}

const Function& Module::function(const std::string& name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  if (found == functions.end()) fail("there is no function named '{}'", name);
  return *found;
}

void for_each_node(const Region& region, const std::function<void(const Node&)>& visit) {
  for (const Node& node : region.nodes) {
    visit(node);
    for (const Region& inner : node.regions) for_each_node(inner, visit);
  }
}

bool any_node(const Region& region, const std::function<bool(const Node&)>& test) {
  bool found = false;
  for_each_node(region, [&](const Node& node) { found = found || test(node); });
  return found;
}

Values uses_of(const Node& node) {
  Values uses = node.operands;
  for (const Region& region : node.regions) {
    std::set<Value> seen(region.params.begin(), region.params.end());
    const auto use = [&](const Values& values) {
      for (const Value value : values) {
        if (seen.insert(value).second) uses.push_back(value);
      }
    };
    for (const Node& inner : region.nodes) {
      use(uses_of(inner));
      seen.insert(inner.results.begin(), inner.results.end());
    }
    use(region.results);
  }
  return uses;
}

std::set<Value> used_in(const Region& region) {
  std::set<Value> used(region.results.begin(), region.results.end());
  for (const Node& node : region.nodes) {
    for (const Value value : uses_of(node)) used.insert(value);
  }
  return used;
}

}  // namespace minitvm::ir
