#include "backend/lower/lifetimes.h"

#include <set>

#include "graph/ir/debugging.h"

namespace minitvm::lower {

using namespace ir;

Lifetimes::Lifetimes(const Fusion& fusion, bool is_entry)
    : fusion_(fusion), escapes_(fusion.function().types.size()) {
  analyse(fusion.function().body, !is_entry);
}

const FusedKernel* Lifetimes::kernel(const Node& node) const {
  const auto found = kernels_.find(&node);
  return found == kernels_.end() ? nullptr : &found->second;
}

const Values& Lifetimes::made(const Node& node) const {
  return kernel(node) != nullptr ? kernel(node)->outputs : node.results;
}

Values Lifetimes::used(const Node& node) const { return joined(borrowed(node), taken(node)); }

Values Lifetimes::analyse(const Region& region, bool results_escape) {
  std::set<Value> needed;
  for (const Value result : storage(region.results)) {
    needed.insert(result);
    if (results_escape) escapes_[id(result)] = true;
  }
  for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
    Values borrowed;
    if (fusion_.roots_kernel(*node)) {
      borrowed = kernels_.emplace(&*node, make_kernel(fusion_, *node)).first->second.inputs;
    } else if (node->is<Read, Unpack, IsNull, AddPacks, If>() || is_routine(*node) ||
               is_print(*node)) {
      borrowed = storage(node->operands);
    } else if (const scalar::ScalarNest* nest = fusion_.scalar_nest(*node)) {
      borrowed = nest->inputs;
    } else if (const auto* scan = node->as<Scan>()) {
      borrowed = storage(part(node->operands, scan->carries));
      for (const Value sequence : borrowed) escapes_[id(sequence)] = true;  // as its slices do
    }
    for (size_t i = 0; node->is<If, While, Scan>() && i < node->regions.size(); ++i) {
      const bool is_test = node->is<While>() && i == 0;
      append(borrowed, analyse(node->regions[i], !is_test));
    }
    borrowed_.emplace(&*node, std::move(borrowed));
    for (const Value value : taken(*node)) escapes_[id(value)] = true;
    for (const Value value : used(*node)) needed.insert(value);
    for (const Value result : node->results) needed.erase(result);
  }
  for (const Value param : region.params) needed.erase(param);
  return {needed.begin(), needed.end()};
}

Values Lifetimes::storage(const Values& values) const {
  return map_each(values, [&](Value value) { return fusion_.storage(value); });
}

Values Lifetimes::taken(const Node& node) const {
  if (const FusedKernel* fused = kernel(node); fused != nullptr && fused->updated) {
    return storage({*fused->updated});
  }
  if (const scalar::ScalarNest* nest = fusion_.scalar_nest(node)) return storage(nest->taken());
  if (const auto* scan = node.as<Scan>()) return storage(part(node.operands, 0, scan->carries));
  return node.is<Pack, Call, While>() ? storage(node.operands) : Values{};
}

}  // namespace minitvm::lower
