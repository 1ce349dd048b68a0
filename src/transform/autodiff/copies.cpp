#include "transform/autodiff/copies.h"

#include "transform/autodiff/activity.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

/// The nodes inside a copied node's regions are out of scope, so nobody can differentiate by them.
bool is_in_scope(const Builder& builder, const Node& node) {
  return !node.results.empty() && builder.in_scope(node.results[0]);
}

}  // namespace

Values Copies::with_copies(Value value) const {
  Values all{value};
  for (size_t i = 0; i < all.size(); ++i) {
    const auto [first, last] = by_original_.equal_range(all[i]);
    for (auto entry = first; entry != last; ++entry) all.push_back(entry->second);
  }
  return all;
}

bool Copies::keeps_results(const Builder& builder, const Node& node) const {
  return is_in_scope(builder, node) && node.results[0] < region_start;
}

Values Copies::record(Rewriter& rewriter, const Node& node, Values results, Value first_new) {
  Builder& builder = rewriter.builder();
  if (keeps_results(builder, node)) {
    for (const Symbol& symbol : node.binds) rewriter.define(symbol, symbol);
    return node.results;
  }
  if (!is_in_scope(builder, node)) return results;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_differentiable(builder.type(results[i]))) continue;
    // An inlined composite may return an operand, or compute one result from another. Such a value
    // has uses that the original result did not have.
    const bool has_other_uses =
        node.is<Composite>() && (results.size() > 1 || results[i] < first_new);
    if (has_other_uses) results[i] = alias(builder, results[i]);
    by_original_.emplace(node.results[i], results[i]);
  }
  return results;
}

}  // namespace minitvm::autodiff
