#include "transform/precision/boundary_edges.h"

#include <algorithm>

namespace minitvm::precision {

using namespace ir;

BoundaryEdges boundary_edges(const Module& module, const Numbering& numbers,
                             const Function& function, const Node& node) {
  const auto pair_up = [](BoundaryEdges::Pairs& pairs, const auto& from, const auto& to) {
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i)
      pairs.emplace_back(from[i], to[i]);
  };
  const auto operands = numbers(function, node.operands);
  const auto results = numbers(function, node.results);
  BoundaryEdges edges;
  if (const auto* call = node.as<Call>()) {
    const Function& callee = module.function(call->callee);
    pair_up(edges.in, operands, numbers(callee, callee.body.params));
    pair_up(edges.out, numbers(callee, callee.body.results), results);
    return edges;
  }
  const auto next = numbers(function, part(node.regions.back().results, 0, carry_count(node)));
  pair_up(edges.out, part(operands, 0, carry_count(node)), results);  // after no steps
  for (const Region& region : node.regions) {
    pair_up(edges.in, operands, numbers(function, region.params));
    pair_up(edges.in, next, numbers(function, region.params));
    const bool is_test = node.is<While>() && &region == &node.regions.front();
    if (!is_test) pair_up(edges.out, numbers(function, region.results), results);
  }
  return edges;
}

size_t carry_count(const Node& node) {
  if (const auto* scan = node.as<Scan>()) return scan->carries;
  return node.is<While>() ? node.operands.size() : 0;
}

}  // namespace minitvm::precision
