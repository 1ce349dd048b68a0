#include "graph/ir/builder.h"

#include <algorithm>

#include "graph/ir/binding.h"
#include "graph/ir/infer.h"
#include "support/base/error.h"

namespace minitvm::ir {

Builder::Builder() : scopes_(1) {}

Value Builder::parameter(const Type& type) {
  if (scopes_.size() != 1) fail("a parameter cannot be added inside a region");
  return add_param(type);
}

Values Builder::parameters(const Types& types) {
  return map_each(types, [&](const Type& type) { return parameter(type); });
}

Types Builder::types(const Values& values) const {
  return map_each(values, [&](Value value) { return type(value); });
}

const Node* Builder::definition(Value value) const {
  expect_in_scope({value});
  return values_[id(value)].node;
}

SymbolSet Builder::symbols() const {
  SymbolSet all;
  for (const Scope& scope : scopes_) all.insert(scope.symbols.begin(), scope.symbols.end());
  return all;
}

Function Builder::history(const Values& sources, const Values& results) const {
  expect_in_scope(joined(sources, results));
  const auto any_of = [](const Values& values, const std::vector<bool>& marks) {
    return std::ranges::any_of(values, [&](Value value) { return marks[id(value)]; });
  };
  const auto mark = [](const Values& values, std::vector<bool>& marks) {
    for (const Value value : values) marks[id(value)] = true;
  };
  std::vector<bool> follows(values_.size());
  std::vector<const Node*> followers;
  mark(sources, follows);
  for (const Scope& scope : scopes_) {
    for (const Node& node : scope.nodes) {
      if (!any_of(uses_of(node), follows)) continue;
      mark(node.results, follows);
      followers.push_back(&node);
    }
  }

  Function function{.body = {.results = results},
                    .types = map_each(values_, std::mem_fn(&Entry::type))};
  std::vector<bool> leads(values_.size());
  mark(results, leads);
  for (auto node = followers.rbegin(); node != followers.rend(); ++node) {
    if (!any_of((*node)->results, leads)) continue;
    mark(uses_of(**node), leads);
    function.body.nodes.push_back(**node);
  }
  std::ranges::reverse(function.body.nodes);
  return function;
}

Values Builder::emit(Op op, const Values& operands, std::vector<Region> regions) {
  Node node{
      .op = std::move(op), .operands = operands, .regions = std::move(regions), .source = source};
  std::vector<Require> requirements;
  Types results;
  try {
    expect_in_scope(operands);
    const auto region_types = map_each(node.regions, [&](const Region& region) {
      return RegionType{types(region.params), region.binds, types(region.results)};
    });
    results = infer(
        node.op, types(operands), region_types, [&](const Symbol& s) { return in_scope(s); },
        [&](const Require& requirement) {
          const Truth truth = decide(requirement.condition);
          if (truth == Truth::No) throw Error(describe(requirement));
          if (truth == Truth::Unknown) requirements.push_back(requirement);
        });

    SymbolSet used;
    collect_symbols(node.op, used);
    if (node.is<Read>()) {
      node.binds = {*used.begin()};
    } else if (node.is<Composite>()) {
      for (const Node& inner : node.regions[0].nodes) append(node.binds, inner.binds);
    } else if (node.is<Unpack, Call, If, While, Scan>()) {
      node.binds = new_symbols(results);
    }
    for (const Symbol& symbol : used) {
      if (!in_scope(symbol) && !contains(node.binds, symbol)) {
        fail("the size '{}' is not known here", symbol.name());
      }
    }
  } catch (const Error& error) {
    fail("{}{}{}: {}", source, source.empty() ? "" : ": ", name_of(node.op), error.what());
  }
  for (const Require& requirement : requirements) require(requirement);

  Scope& scope = scopes_.back();
  if (const auto* requirement = node.as<Require>()) {
    scope.required.emplace(requirement->condition.slack.hash(), requirement->condition);
  }
  scope.symbols.insert(node.binds.begin(), node.binds.end());
  Node& added = scope.nodes.emplace_back(std::move(node));
  for (Type& type : results) {
    added.results.push_back(static_cast<Value>(values_.size()));
    values_.push_back({std::move(type), &added, scope.serial});
  }
  return added.results;
}

void Builder::require(const Require& requirement) {
  const Condition& condition = requirement.condition;
  for (const Scope& scope : scopes_) {
    const auto [first, last] = scope.required.equal_range(condition.slack.hash());
    if (std::any_of(first, last, [&](const auto& old) { return old.second == condition; })) return;
  }
  const Truth truth = decide(condition);
  if (truth == Truth::Yes) return;
  // A condition that cannot hold is an error now only at the top level. Inside a branch or a loop,
  // a run may never reach it.
  if (truth == Truth::No && scopes_.size() == 1) {
    fail("{}{}{}", source, source.empty() ? "" : ": ", describe(requirement));
  }
  emit(requirement);
}

Dim Builder::read(Value scalar, Interval range) {
  const Symbol symbol("n", range);
  emit(Read{symbol}, {scalar});
  return symbol;
}

Region Builder::region(const Types& params, const Body& body) {
  scopes_.push_back({.serial = ++regions_opened_});
  try {
    const std::string outer_source = source;
    Values results = body(map_each(params, [&](const Type& type) { return add_param(type); }));
    source = outer_source;
    return close(std::move(results));
  } catch (...) {
    scopes_.pop_back();
    throw;
  }
}

Values Builder::composite(const Composite& op, const Values& operands, const Body& body) {
  return emit(op, operands, moved(region(types(operands), body)));
}

Values Builder::branch(Value condition, const Body& if_true, const Body& if_false) {
  Region yes = region({}, if_true);
  return emit(If{}, {condition}, moved(std::move(yes), region({}, if_false)));
}

Values Builder::call(const std::string& callee, const Signature& signature,
                     const Values& arguments) {
  expect_in_scope(arguments);
  const Types given = types(arguments);
  if (!same_structure(signature.params, given)) {
    fail("'{}' takes {}, not {}", callee, to_string(signature.params), to_string(given));
  }
  Substitution values = match(bare_symbols(signature.params), signature.params, given);
  expect_fit(signature.params, given, values, "the arguments of a call");
  for (const Symbol& symbol : bare_symbols(signature.results))
    values.emplace(symbol, symbol.fresh());
  return emit(Call{callee, substitute(signature.results, values)}, arguments);
}

Values Builder::loop(const Values& first, const Body& test, const Body& body,
                     const std::optional<Types>& carried) {
  Region step = loop_body(types(first), {}, body, carried);
  Region check = region(renewed(types(step.params)), test);
  return emit(While{}, first, moved(std::move(check), std::move(step)));
}

Values Builder::scan(const Scan& op, const Values& operands, const Body& body,
                     const std::optional<Types>& carried) {
  if (op.carries < 0 || op.carries > std::ssize(operands)) fail("scan: too few operands");
  const Types slices = map_each(part(operands, op.carries), [&](Value whole) {
    if (rank(whole) == 0) fail("scan: cannot slice {}", to_string(type(whole)));
    return Type::tensor(dtype(whole), part(shape(whole), 1));
  });
  const Types first = types(part(operands, 0, op.carries));
  return emit(op, operands, moved(loop_body(first, slices, body, carried)));
}

Function Builder::finish(std::string name, const Values& results,
                         const std::optional<Types>& declared) {
  ensure(scopes_.size() == 1, "a function ends inside a region");
  const Symbols& known = scopes_[0].binds;
  const Types given = types(results);
  Signature signature{types(scopes_[0].params), declared.value_or(given)};
  if (declared) {
    if (!same_structure(*declared, given)) {
      fail("'{}' returns {}, not {}", name, to_string(given), to_string(*declared));
    }
    Symbols hidden = bare_symbols(*declared);
    std::erase_if(hidden, [&](const Symbol& symbol) { return contains(known, symbol); });
    expect_fit(*declared, given, match(hidden, *declared, given), "the results of a function");
  } else {
    Dims extents = extents_of(given);
    for (Dim& extent : extents) {
      const auto is_known = [&](const Symbol& symbol) { return contains(known, symbol); };
      if (!std::ranges::all_of(symbols_of(extent), is_known)) extent = Symbol("n");
    }
    signature.results = with_extents(given, extents);
  }
  Function function{std::move(name), std::move(signature), close(results)};
  for (Entry& entry : values_) function.types.push_back(std::move(entry.type));
  *this = Builder();
  return function;
}

Value Builder::add_param(const Type& type) {
  Scope& scope = scopes_.back();
  const Symbols bound = new_symbols({type});
  append(scope.binds, bound);
  scope.symbols.insert(bound.begin(), bound.end());
  scope.params.push_back(static_cast<Value>(values_.size()));
  values_.push_back({type, nullptr, scope.serial});
  return scope.params.back();
}

Region Builder::close(Values results) {
  expect_in_scope(results);
  Scope& scope = scopes_.back();
  Region region{std::move(scope.params),
                std::move(scope.binds),
                {std::move_iterator(scope.nodes.begin()), std::move_iterator(scope.nodes.end())},
                std::move(results)};
  scopes_.pop_back();
  return region;
}

Region Builder::loop_body(const Types& first, const Types& slices, const Body& body,
                          const std::optional<Types>& carried) {
  Dims extents = extents_of(first);
  std::vector<bool> changes(extents.size());
  if (carried) {
    const Dims declared = extents_of(*carried);
    for (size_t i = 0; i < extents.size(); ++i) {
      const auto symbol = declared.at(i).as_symbol();
      changes[i] = symbol && !in_scope(*symbol);
    }
  }
  while (true) {
    for (size_t i = 0; i < extents.size(); ++i) {
      if (changes[i]) extents[i] = Symbol("n");
    }
    Region step = region(joined(with_extents(first, extents), slices), body);
    const Types next = types(part(step.results, 0, first.size()));
    // `emit` will refuse such a body, with a message.
    if (!same_structure(first, next)) return step;

    const std::vector<bool> assumed = changes;
    const Dims next_extents = extents_of(next);
    for (size_t i = 0; i < extents.size(); ++i) {
      if (next_extents[i] != extents[i]) changes[i] = true;
    }
    if (changes == assumed) return step;
  }
}

bool Builder::in_scope(const Symbol& symbol) const {
  return std::ranges::any_of(scopes_, [&](const Scope& s) { return s.symbols.contains(symbol); });
}

bool Builder::in_scope(Value value) const {
  return id(value) < values_.size() &&
         std::ranges::find(scopes_, values_[id(value)].scope, &Scope::serial) != scopes_.end();
}

void Builder::expect_in_scope(const Values& values) const {
  for (const Value value : values) {
    if (!in_scope(value)) fail("a value is used outside the region that computes it");
  }
}

Symbols Builder::new_symbols(const Types& types) const {
  return ir::new_symbols(types, [&](const Symbol& symbol) { return in_scope(symbol); });
}

/// Returns the types, with a fresh symbol in place of each one that is not in scope.
Types Builder::renewed(const Types& types) const {
  Substitution fresh;
  for (const Symbol& symbol : new_symbols(types)) fresh.emplace(symbol, symbol.fresh());
  return substitute(types, fresh);
}

void Builder::expect_fit(const Types& expected, const Types& given, const Substitution& values,
                         const std::string& what) {
  const Require fit = equal_extents(extents_of(given), substitute(extents_of(expected), values),
                                    what + " have the extents {}, not {}");
  if (never(fit.condition)) throw Error(describe(fit));
  require(fit);
  for (const auto& [symbol, extent] : values) require(within_range(extent, symbol));
}

}  // namespace minitvm::ir
