#include "graph/ir/rewriter.h"

#include "support/base/error.h"

namespace minitvm::ir {

Rewriter::Rewriter(const Function& from, Builder& to, Rule rule)
    : from_(from),
      to_(to),
      rule_(std::move(rule)),
      values_(map_each(sequence(0, from.types.size()),
                       [](int64_t i) { return static_cast<Value>(i); })) {}

Values Rewriter::splice(const Region& region, const Values& arguments) {
  bind(region.params, region.binds, arguments);
  const std::string outer_source = to_.source;
  for (const Node& node : region.nodes) {
    to_.source = node.source.empty() ? outer_source : node.source;
    // A region may be spliced many times, and each copy binds symbols of its own.
    renew(node.binds);
    const Values results = rule_(*this, node, substitute(node.op, symbols_), lookup(node.operands));
    bind(node.results, node.is<Read, Composite>() ? Symbols{} : node.binds, results);
  }
  to_.source = outer_source;
  return lookup(region.results);
}

Values Rewriter::copy(const Node& node, const Op& op, const Values& operands) {
  const auto body = [&](size_t i) -> Builder::Body {
    return
        [this, &region = node.regions[i]](const Values& params) { return splice(region, params); };
  };
  const auto carried = [&](size_t count) { return translate(part(node.results, 0, count)); };
  return std::visit(
      Overloaded{
          [&](const Require& requirement) {
            to_.require(requirement);
            return Values{};
          },
          [&](const Composite& composite) { return to_.composite(composite, operands, body(0)); },
          [&](const If&) { return to_.branch(operands[0], body(0), body(1)); },
          [&](const While&) { return to_.loop(operands, body(0), body(1), carried(SIZE_MAX)); },
          [&](const Scan& scan) {
            return to_.scan(scan, operands, body(0), carried(scan.carries));
          },
          [&](const auto&) { return to_.emit(op, operands); },
      },
      op);
}

Types Rewriter::translate(const Values& values) const {
  return substitute(from_.types_of(values), symbols_);
}

void Rewriter::define(const Symbol& old_symbol, const Dim& value) {
  symbols_.insert_or_assign(old_symbol, value);
}

void Rewriter::bind(const Values& old_values, const Symbols& symbols, const Values& new_values) {
  ensure(old_values.size() == new_values.size(), "a rewrite changed the number of values");
  for (size_t i = 0; i < old_values.size(); ++i) values_[id(old_values[i])] = new_values[i];
  if (symbols.empty()) return;
  for (const auto& [symbol, dim] :
       match(symbols, from_.types_of(old_values), to_.types(new_values))) {
    define(symbol, dim);
  }
}

Values Rewriter::lookup(const Values& old_values) const {
  return map_each(old_values, [&](Value value) { return values_[id(value)]; });
}

void Rewriter::renew(const Symbols& symbols) {
  for (const Symbol& symbol : symbols) define(symbol, symbol.fresh());
}

Function rewrite(const Function& function, const Rewriter::Rule& rule) {
  Builder builder;
  const Values params = builder.parameters(function.signature.params);
  const Values results = Rewriter(function, builder, rule).splice(function.body, params);
  return builder.finish(function.name, results, function.signature.results);
}

}  // namespace minitvm::ir
