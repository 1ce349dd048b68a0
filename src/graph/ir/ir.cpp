#include "graph/ir/ir.h"

#include <set>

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

}  // namespace minitvm::ir
