#include "transform/batching/variation.h"

#include <algorithm>

#include "transform/batching/composites.h"

namespace minitvm::batching {

using namespace ir;

Variation::Variation(const Function& function, const Values& batched_params)
    : function_(function), values_(function.types.size()) {
  // What a loop's body gives flows back to its start, so one pass is not enough.
  mark(batched_params);
  while (std::exchange(has_changed_, false)) visit(function.body);
}

bool Variation::any(const Values& values) const {
  return std::ranges::any_of(values, [&](Value value) { return (*this)(value); });
}

Symbols Variation::sizes_in(const Node& node) const {
  if (symbols_.empty()) return {};
  SymbolSet mentioned;
  collect_symbols(node.op, mentioned);
  for (const Region& region : node.regions) {
    for_each_node(region, [&](const Node& inner) { collect_symbols(inner.op, mentioned); });
  }
  Symbols sizes;
  std::ranges::set_intersection(mentioned, symbols_, std::back_inserter(sizes));
  return sizes;
}

bool Variation::reaches(const Node& node) const {
  return any(uses_of(node)) || !sizes_in(node).empty();
}

bool Variation::is_mentioned_by(const Op& op) const {
  SymbolSet mentioned;
  if (!symbols_.empty()) collect_symbols(op, mentioned);
  return std::ranges::any_of(mentioned, [&](const Symbol& symbol) { return (*this)(symbol); });
}

bool Variation::is_ragged(Value value) const {
  return (*this)(value) && (!function_.type(value).is_tensor() || has_varying_size(value));
}

bool Variation::has_varying_size(Value value) const {
  SymbolSet mentioned;
  for (const Dim& extent : extents_of({function_.type(value)})) collect_symbols(extent, mentioned);
  return std::ranges::any_of(mentioned, [&](const Symbol& symbol) { return (*this)(symbol); });
}

void Variation::visit(const Region& region) {
  for (const Node& node : region.nodes) {
    if (node.is<Composite>()) {
      visit_composite(node);
    } else if (node.is<If, While, Scan>()) {
      visit_control(node);
    } else if (any(node.operands) || is_mentioned_by(node.op)) {
      mark(node.results);
      mark(node.binds);
      if (node.is<Read>()) sources_.emplace(node.binds[0], node.operands[0]);
    }
  }
}

void Variation::visit_composite(const Node& node) {
  const Region& body = node.regions[0];
  pair_up(node.operands, body.params);
  visit(body);
  pair_up(body.results, node.results);
  if (!any(node.operands)) return;
  const Tagging tagging = tagging_of(function_, node, *this);
  if (tagging != Tagging::Marker && tagging != Tagging::Dropped) mark(node.results);
  if (tagging != Tagging::Elementwise) return;
  for (const Value param : body.params) {
    if (function_.type(param).shape == function_.type(node.results[0]).shape) mark(Values{param});
  }
}

void Variation::visit_control(const Node& node) {
  const auto* scan = node.as<Scan>();
  const size_t loop_carries = node.is<While>() ? node.results.size() : 0;
  const size_t carries = scan != nullptr ? scan->carries : loop_carries;
  const Region& body = node.regions.back();
  const Values state = part(body.params, 0, carries);

  bool diverges = is_mentioned_by(node.op);
  if (node.is<If>()) diverges = any(node.operands);
  if (node.is<While>()) diverges = any(node.regions[0].results);
  bool is_uneven = false;
  pair_up(node.operands, body.params);
  pair_up(part(body.results, 0, carries), state);
  for (const Region& region : node.regions) {
    pair_up(state, region.params);
    visit(region);
    if (node.is<If>() || &region == &body)
      pair_up(part(region.results, carries), part(node.results, carries));
    is_uneven |= std::ranges::any_of(joined(node.operands, region.results),
                                     [&](Value value) { return has_varying_size(value); });
  }
  pair_up(state, node.results);

  if (diverges || (is_uneven && !node.binds.empty())) {
    mark(joined(state, node.results));
    mark(node.binds);
    for (const Region& region : node.regions) mark(region.binds);
  }
}

void Variation::mark(const Values& values) {
  for (const Value value : values) {
    has_changed_ |= !values_[id(value)];
    values_[id(value)] = true;
  }
}

void Variation::mark(const Symbols& symbols) {
  for (const Symbol& symbol : symbols) has_changed_ |= symbols_.insert(symbol).second;
}

void Variation::pair_up(const Values& from, const Values& to) {
  for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    if ((*this)(from[i])) mark(Values{to[i]});
  }
}

}  // namespace minitvm::batching
