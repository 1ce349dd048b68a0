#pragma once

#include <functional>
#include <vector>

#include "graph/ir/builder.h"

namespace minitvm::ir {

/// Copies a function into a builder, giving a rule the chance to replace each node. Types are
/// inferred anew, so whatever a pass learns about a size reaches everything after it.
class Rewriter {
 public:
  /// A rule gets the old node, its operation in the new symbols, and its operands as new values. It
  /// returns the values that replace the node's results.
  using Rule = std::function<Values(Rewriter&, const Node&, const Op& op, const Values& operands)>;

  Rewriter(const Function& from, Builder& to, Rule rule = &Rewriter::copy);

  const Function& from() const { return from_; }
  Builder& builder() const { return to_; }

  /// Rewrites a region's nodes at the builder's position, with `arguments` for its parameters.
  Values splice(const Region& region, const Values& arguments);

  /// Copies a node that the rule leaves alone. The nodes in its regions still go through the rule.
  Values copy(const Node& node, const Op& op, const Values& operands);

  /// The types of old values in the new symbols.
  Types translate(const Values& values) const;

  /// The new values for old ones. One that the function does not define stands for itself.
  Values lookup(const Values& old_values) const;
  const Substitution& symbols() const { return symbols_; }

  /// Gives a value to a symbol that an old node binds, for a rule that has worked that value out.
  void define(const Symbol& old_symbol, const Dim& value);
  /// Pairs old values with new ones, and with them the old symbols that their extents bind.
  void bind(const Values& old_values, const Symbols& symbols, const Values& new_values);

 private:
  void renew(const Symbols& symbols);

  const Function& from_;
  Builder& to_;
  Rule rule_;
  Values values_;
  Substitution symbols_;
};

/// Returns the function with every node passed through `rule`, and with the same signature.
Function rewrite(const Function& function, const Rewriter::Rule& rule);

}  // namespace minitvm::ir
