#include "graph/builder/closures.h"

#include "graph/builder/lifting.h"
#include "support/base/error.h"

namespace minitvm {
namespace builder {
namespace {

using Entry = std::pair<const std::string, Declaration>;

/// Whether the types can be equal at run time.
bool could_match(const ir::Types& a, const ir::Types& b) {
  return same_structure(a, b) &&
         std::ranges::equal(extents_of(a), extents_of(b),
                            [](const Dim& x, const Dim& y) { return !never(equal(x, y)); });
}

bool could_apply(const Declaration& function, const ir::Types& arguments,
                 const ir::Types& results) {
  return function.captures &&
         could_match(part(function.signature.params, *function.captures), arguments) &&
         could_match(function.signature.results, results);
}

/// Returns the types with a new symbol for each extent that is not a number.
ir::Types generalized(const ir::Types& types) {
  return with_extents(types, map_each(extents_of(types), [](const Dim& extent) {
                        return extent.as_constant() ? extent : Dim(Symbol("n"));
                      }));
}

ir::Types with_fresh_symbols(const ir::Types& types) {
  Substitution fresh;
  for (const Symbol& symbol : bare_symbols(types)) fresh.emplace(symbol, symbol.fresh());
  return substitute(types, fresh);
}

/// Gives the values these types by packing and unpacking them, which checks their extents and binds
/// the symbols that are new.
ir::Values checked_as(ir::Builder& builder, const ir::Values& values, const ir::Types& types) {
  if (builder.types(values) == types) return values;
  return builder.emit(ir::Unpack{types}, {builder.apply(ir::Pack{}, values)});
}

ir::Values dispatch(ir::Builder& builder, const std::vector<const Entry*>& targets,
                    const ir::Values& closure, const ir::Values& arguments,
                    const ir::Types& results) {
  if (targets.empty()) {
    // The failing check is put inside a branch even if the dispatcher has no other. At the top
    // level it would fail the build, and only a run that gets here should fail.
    const auto refuse = [&](const ir::Values& /*none*/) {
      builder.require(
          {Condition{-1}, "a closure does not take these arguments, or gives other types"});
      return builder.emit(ir::Unpack{with_fresh_symbols(results)}, {builder.apply(ir::Pack{})});
    };
    return builder.branch(equal(nn::Array(builder, closure[0]), 0).value(), refuse, refuse);
  }
  const std::string& name = targets[0]->first;
  const Declaration& function = targets[0]->second;
  const auto call = [&](const ir::Values& /*none*/) {
    const ir::Types held = part(function.signature.params, 0, *function.captures);
    const ir::Values captures = builder.emit(ir::Unpack{with_fresh_symbols(held)}, {closure[1]});
    return builder.call(name, function.signature, joined(captures, arguments));
  };
  const auto others = [&](const ir::Values& /*none*/) {
    return dispatch(builder, part(targets, 1), closure, arguments, results);
  };
  return builder.branch(equal(nn::Array(builder, closure[0]), function.serial).value(), call,
                        others);
}

/// Returns the name of the dispatcher for these types, which is declared on first use.
std::string dispatcher_for(BuilderState& state, const ir::Types& arguments,
                           const ir::Types& results) {
  const ir::Signature wanted{joined({ir::Type::pack()}, generalized(arguments)),
                             generalized(results)};
  for (const auto& [name, function] : state.functions) {
    if (function.is_dispatcher &&
        to_string(function.signature.params) == to_string(wanted.params) &&
        to_string(function.signature.results) == to_string(wanted.results)) {
      return name;
    }
  }
  const std::string name = state.unused_name("apply");
  state.add_function(name, {.signature = wanted, .is_dispatcher = true});
  return name;
}

/// Calls a closure's function without a dispatcher, if the graph shows which function that is.
std::optional<ir::Values> call_directly(BuilderState& state, ir::Value closure,
                                        const ir::Values& arguments) {
  ir::Builder& builder = state.frame->builder;
  const ir::Node* made = builder.definition(closure);
  if (made == nullptr || !made->is<ir::Pack>() || made->operands.size() != 2) return std::nullopt;
  const ir::Node* tag = builder.definition(made->operands[0]);
  const ir::Node* held = builder.definition(made->operands[1]);
  if (tag == nullptr || !tag->is<ir::Constant>() || held == nullptr || !held->is<ir::Pack>()) {
    return std::nullopt;
  }
  for (const auto& [name, function] : state.functions) {
    const Tensor own = Tensor::of<int64_t>({}, {static_cast<int64_t>(function.serial)});
    if (function.captures && tag->as<ir::Constant>()->value == own) {
      return builder.call(name, function.signature, joined(held->operands, arguments));
    }
  }
  return std::nullopt;
}

/// Declares the types in a copy of the size names, since a name that is new in a function's
/// parameters is known only in its body.
ir::Types parameter_types(const BuilderState& state, const std::vector<ValueType>& types) {
  return SizeNames(state.frame->sizes).declare(types);
}

GraphBuilder::Body caller_of(BuilderState& state, const Lifted& function) {
  return [frame = state.frame, function](const Values& arguments) {
    if (!frame->is_active)
      fail("a function is called outside the builder or function that made it");
    return frame->wrap(function.call(*frame->owner, frame->unwrap(arguments)));
  };
}

}  // namespace

ir::Function dispatcher(const BuilderState& state, const std::string& name,
                        const ir::Signature& signature) {
  std::vector<const Entry*> targets;
  for (const Entry& entry : state.functions) {
    if (could_apply(entry.second, part(signature.params, 1), signature.results)) {
      targets.push_back(&entry);
    }
  }
  ir::Builder builder;
  const ir::Values params = builder.parameters(signature.params);
  const ir::Unpack fields{{ir::Type::tensor(DataType::Int64, {}), ir::Type::pack()}};
  const ir::Values results = dispatch(builder, targets, builder.emit(fields, {params[0]}),
                                      part(params, 1), signature.results);
  return builder.finish(name, results, signature.results);
}

}  // namespace builder

GraphBuilder::Body GraphBuilder::function(const std::vector<ValueType>& parameters,
                                          const std::optional<std::vector<ValueType>>& results,
                                          const Recursion& body) {
  State& self = state_of(*this);
  builder::SizeNames sizes = self.frame->sizes;
  const ir::Types params = sizes.declare(parameters);
  const auto declared = results ? std::optional(sizes.declare(*results)) : std::nullopt;
  const auto build = [&](const builder::Lifted& function, const ir::Values& given) {
    const Body recurse = [&, call = builder::caller_of(self, function)](const Values& arguments) {
      if (!results) fail("a function that calls itself needs the types of its results");
      return call(arguments);
    };
    return self.adapted([&](const Values& values) { return body(recurse, values); })(given);
  };
  return builder::caller_of(self, builder::lift(self, "function", params, declared, build));
}

Value GraphBuilder::closure(const std::vector<ValueType>& parameters, const Body& body) {
  State& self = state_of(*this);
  ir::Builder& builder = self.frame->builder;
  const builder::Lifted lifted =
      builder::lift(self, "closure", builder::parameter_types(self, parameters), body);
  builder::Declaration& function = self.function(lifted.name);
  function.captures = lifted.environment_size();
  const ir::Value tag = nn::scalar(builder, Dim(static_cast<int64_t>(function.serial))).value();
  const ir::Value held = builder.apply(ir::Pack{}, lifted.environment(builder));
  return self.frame->wrap(builder.apply(ir::Pack{}, {tag, held}));
}

Values GraphBuilder::apply(const Value& closure, const Values& arguments,
                           const std::vector<ValueType>& results) {
  builder::Frame& frame = *state_of(*this).frame;
  const ir::Value target = frame.unwrap(closure);
  const ir::Values given = frame.unwrap(arguments);
  const ir::Types types = frame.sizes.declare(results);
  std::optional<ir::Values> values = builder::call_directly(state_of(*this), target, given);
  if (!values) {
    const std::string name =
        builder::dispatcher_for(state_of(*this), frame.builder.types(given), types);
    values =
        frame.builder.call(name, state_of(*this).function(name).signature, joined({target}, given));
  } else if (!builder::could_match(frame.builder.types(*values), types)) {
    fail("the closure gives {}, not {}", to_string(frame.builder.types(*values)), to_string(types));
  }
  return frame.wrap(builder::checked_as(frame.builder, *values, types));
}

}  // namespace minitvm
