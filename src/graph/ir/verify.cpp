#include "graph/ir/verify.h"

#include <map>
#include <set>

#include "graph/ir/binding.h"
#include "graph/ir/infer.h"
#include "support/base/error.h"

namespace minitvm::ir {
namespace {

using Signatures = std::map<std::string, const Signature*>;

bool covers(Interval outer, Interval inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

/// Throws Error if `given` can never be an instance of `pattern`. Returns the values of `symbols`
/// that make it one.
Substitution fit(const Types& pattern, const Symbols& symbols, const Types& given,
                 std::string_view what) {
  if (same_structure(pattern, given)) {
    Substitution values = match(symbols, pattern, given);
    const Dims extents = substitute(extents_of(pattern), values);
    if (!never(equal_extents(extents, extents_of(given), "").condition)) return values;
  }
  fail("{} {}, not {}", what, to_string(given), to_string(pattern));
}

class FunctionVerifier {
 public:
  FunctionVerifier(const Function& function, const Signatures& callees)
      : function_(function), callees_(callees), states_(function.types.size()) {}

  void check() {
    const RegionType body = check(function_.body);
    const Signature& signature = function_.signature;
    if (body.params != signature.params) fail("the parameters differ from the signature's");
    // Only the parameters' symbols are put in scope, so any other symbol in the result types counts
    // as a size that only the function knows.
    visible_.insert(body.binds.begin(), body.binds.end());
    fit(signature.results, new_symbols(signature.results), body.results, "it returns");
  }

 private:
  enum class State : uint8_t { Undefined, Visible, Ended };

  RegionType check(const Region& region) {
    define(region.params);
    const Types params = function_.types_of(region.params);
    expect_binds(region.binds, new_symbols(params));
    bind(region.binds);
    for (const Node& node : region.nodes) {
      try {
        check(node);
      } catch (const Error& error) {
        fail("{}{}{}: {}", node.source, node.source.empty() ? "" : ": ", name_of(node.op),
             error.what());
      }
    }
    RegionType type{params, region.binds, used(region.results)};
    end(region.params, region.binds);
    for (const Node& node : region.nodes) {
      end(node.results, node.binds);
      if (const auto* op = node.as<Require>()) required_.erase(find_required(op->condition));
    }
    return type;
  }

  void check(const Node& node) {
    const Types operands = used(node.operands);
    const auto regions = map_each(node.regions, [&](const Region& r) { return check(r); });
    const Types inferred = infer(
        node.op, operands, regions, [&](const Symbol& s) { return visible_.contains(s); },
        [&](const Require& requirement) { expect_checked(requirement); });
    define(node.results);
    const Types results = function_.types_of(node.results);

    if (node.is<Unpack, Call, If, While, Scan>()) {
      expect_binds(node.binds, new_symbols(results));
      expect_alike(inferred, results);
    } else {
      expect_binds(node.binds, bound_by(node));
      if (inferred != results) fail("gives {}, not {}", to_string(inferred), to_string(results));
    }
    if (const auto* call = node.as<Call>()) check_call(*call, operands);
    if (node.is<While, Scan>()) {
      for (const Region& region : node.regions) expect_unrestricted(region.binds);
    }

    if (node.is<Composite>()) {
      visible_.insert(node.binds.begin(), node.binds.end());
    } else {
      bind(node.binds);
    }
    SymbolSet mentioned;
    collect_symbols(node.op, mentioned);
    for (const Symbol& symbol : mentioned) {
      if (!visible_.contains(symbol)) fail("the size '{}' is not known here", symbol.name());
    }
    if (const auto* op = node.as<Require>()) {
      required_.emplace(op->condition.slack.hash(), op->condition);
    }
  }

  void check_call(const Call& call, const Types& arguments) const {
    const auto found = callees_.find(call.callee);
    if (found == callees_.end()) fail("'{}' is no function that can be called", call.callee);
    const Signature& callee = *found->second;
    Substitution values = fit(callee.params, bare_symbols(callee.params), arguments, "it is given");
    for (const Symbol& symbol : bare_symbols(callee.results)) {
      values.emplace(symbol, symbol.fresh());
    }
    expect_alike(substitute(callee.results, values), call.types);
  }

  /// Returns the symbols that a node binds other than through its results' types.
  static Symbols bound_by(const Node& node) {
    if (const auto* read = node.as<Read>()) return {read->symbol.as_symbol().value()};
    Symbols symbols;
    if (node.is<Composite>()) {
      for (const Node& inner : node.regions[0].nodes) append(symbols, inner.binds);
    }
    return symbols;
  }

  /// Throws Error unless the types are equal apart from their choice of new symbols.
  void expect_alike(const Types& inferred, const Types& results) const {
    const Symbols from = new_symbols(inferred);
    const Symbols to = new_symbols(results);
    Substitution renaming;
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
      if (covers(to[i].range(), from[i].range())) renaming.emplace(from[i], to[i]);
    }
    const Dims extents = extents_of(substitute(inferred, renaming));
    if (!same_structure(inferred, results) ||
        !always(equal_extents(extents, extents_of(results), "").condition)) {
      fail("gives {}, not {}", to_string(inferred), to_string(results));
    }
  }

  /// A loop's symbols must allow every extent, since nothing checks a carry against a range as the
  /// loop runs.
  static void expect_unrestricted(const Symbols& symbols) {
    for (const Symbol& symbol : symbols) {
      if (!covers(symbol.range(), {0, kMaxExtent})) {
        fail("the size '{}' changes in a loop, so it cannot have a range", symbol.name());
      }
    }
  }

  static void expect_binds(const Symbols& listed, const Symbols& actual) {
    if (SymbolSet(listed.begin(), listed.end()) != SymbolSet(actual.begin(), actual.end())) {
      fail("binds {}, not {}", to_string(to_dims(actual)), to_string(to_dims(listed)));
    }
  }

  void expect_checked(const Require& requirement) const {
    if (find_required(requirement.condition) != required_.end()) return;
    const Truth truth = decide(requirement.condition);
    if (truth == Truth::No) throw Error(describe(requirement));
    if (truth == Truth::Unknown) fail("no check rules out that {}", describe(requirement));
  }

  using Conditions = std::unordered_multimap<uint64_t, Condition>;

  Conditions::const_iterator find_required(const Condition& condition) const {
    const auto [first, last] = required_.equal_range(condition.slack.hash());
    const auto found =
        std::find_if(first, last, [&](auto& old) { return old.second == condition; });
    return found == last ? required_.end() : found;
  }

  Symbols new_symbols(const Types& types) const {
    return ir::new_symbols(types, [&](const Symbol& symbol) { return visible_.contains(symbol); });
  }

  Types used(const Values& values) const {
    for (const Value value : values) {
      if (id(value) >= states_.size() || states_[id(value)] != State::Visible) {
        fail("value {} is used out of scope", id(value));
      }
    }
    return function_.types_of(values);
  }

  void define(const Values& values) {
    for (const Value value : values) {
      if (id(value) >= states_.size()) fail("value {} has no type", id(value));
      if (states_[id(value)] != State::Undefined) fail("value {} is defined twice", id(value));
      states_[id(value)] = State::Visible;
    }
  }

  void bind(const Symbols& symbols) {
    for (const Symbol& symbol : symbols) {
      if (!bound_.insert(symbol).second) fail("the size '{}' is bound twice", symbol.name());
      visible_.insert(symbol);
    }
  }

  void end(const Values& values, const Symbols& symbols) {
    for (const Value value : values) states_[id(value)] = State::Ended;
    for (const Symbol& symbol : symbols) visible_.erase(symbol);
  }

  const Function& function_;
  const Signatures& callees_;
  std::vector<State> states_;
  SymbolSet bound_;
  SymbolSet visible_;
  Conditions required_;
};

void expect_unique(const std::vector<std::string>& names, std::string_view what) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) fail("two {} are named '{}'", what, name);
  }
}

/// Two outputs may have one name if they are the same value, since ONNX lets a model list an output
/// twice.
void expect_one_value_per_name(const std::vector<std::string>& names, const Values& values) {
  std::map<std::string_view, Value> seen;
  for (size_t i = 0; i < std::min(names.size(), values.size()); ++i) {
    if (seen.emplace(names[i], values[i]).first->second != values[i]) {
      fail("two outputs are named '{}'", names[i]);
    }
  }
}

void check_interface(const Module& module) {
  const auto& [params, results] = module.entry().signature;
  if (module.inputs.size() != params.size() || module.outputs.size() != results.size()) {
    fail("the entry has {} parameters and {} results, for {} inputs and {} outputs", params.size(),
         results.size(), module.inputs.size(), module.outputs.size());
  }
  for (const Type& type : joined(params, results)) {
    if (!type.is_tensor())
      fail("the entry takes and returns only tensors, not {}", to_string(type));
  }
  expect_unique(map_each(module.inputs, std::mem_fn(&Input::name)), "inputs");
  expect_one_value_per_name(module.outputs, module.entry().body.results);
  for (size_t i = 0; i < params.size(); ++i) {
    const Input& input = module.inputs[i];
    if (!input.weight) continue;
    const Type held = Type::tensor(input.weight->dtype(), to_dims(input.weight->shape()));
    fit({params[i]}, bare_symbols({params[i]}), {held}, "the weight '" + input.name + "' holds");
  }
}

}  // namespace

void verify(const Module& module) {
  if (module.functions.empty()) fail("the module has no function");
  expect_unique(map_each(module.functions, std::mem_fn(&Function::name)), "functions");
  check_interface(module);
  Signatures callees;
  for (const Function& function : module.functions) {
    if (&function != &module.entry()) callees.emplace(function.name, &function.signature);
  }
  for (const Function& function : module.functions) {
    try {
      FunctionVerifier(function, callees).check();
    } catch (const Error& error) {
      fail("in '{}': {}", function.name, error.what());
    }
  }
}

}  // namespace minitvm::ir
