#include "graph/builder/lifting.h"

#include "graph/ir/rewriter.h"
#include "support/base/error.h"

namespace minitvm::builder {
namespace {

ir::Type witness_of(const Symbol& size) { return ir::Type::tensor(DataType::Bool, {size, 0}); }

/// Collects every value that a region defines, and every symbol that it binds or mentions.
struct Contents {
  std::set<ir::Value> defined;
  SymbolSet bound;
  SymbolSet mentioned;

  void add(const ir::Region& region) {
    defined.insert(region.params.begin(), region.params.end());
    bound.insert(region.binds.begin(), region.binds.end());
    for (const ir::Node& node : region.nodes) {
      defined.insert(node.results.begin(), node.results.end());
      bound.insert(node.binds.begin(), node.binds.end());
      collect_symbols(node.op, mentioned);
      for (const ir::Region& inner : node.regions) add(inner);
    }
  }
};

/// Extends the function's environment by what the region takes from outside. Returns the values
/// that the region defines or takes.
ir::Values capture(const ir::Builder& builder, const ir::Region& region, Lifted& function) {
  for (const ir::Value value : uses_of(ir::Node{.regions = {region}})) {
    if (!contains(function.captures, value)) function.captures.push_back(value);
  }
  Contents contents;
  contents.add(region);
  const ir::Values values =
      joined(function.captures, {contents.defined.begin(), contents.defined.end()});
  for (const Dim& extent : extents_of(builder.types(values))) {
    collect_symbols(extent, contents.mentioned);
  }
  for (const Symbol& size : contents.mentioned) {
    if (contents.bound.contains(size) || contains(function.sizes, size)) continue;
    function.sizes.push_back(size);
  }
  return values;
}

ir::Function extract(const ir::Builder& builder, ir::Region region, const ir::Values& values,
                     const Lifted& function, const std::optional<ir::Types>& results) {
  ir::Builder inner;
  for (const Symbol& size : function.sizes) inner.parameter(witness_of(size));
  region.params = joined(function.captures, region.params);
  const ir::Values params = inner.parameters(builder.types(region.params));
  ir::Function old;
  if (!values.empty()) old.types.resize(id(std::ranges::max(values)) + 1);
  for (const ir::Value value : values) old.types[id(value)] = builder.type(value);
  const ir::Values outputs = ir::Rewriter(old, inner).splice(region, params);
  return inner.finish(function.name, outputs, results);
}

/// Forgets the functions of a body that is given up, which may call one that will never exist.
void forget_since(BuilderState& state, size_t serial) {
  std::erase_if(state.functions, [&](const auto& entry) { return entry.second.serial >= serial; });
}

}  // namespace

ir::Values Lifted::environment(ir::Builder& builder) const {
  const auto witness = [&](const Symbol& size) {
    return nn::full(builder, {size, 0}, Scalar::from_int(DataType::Bool, 0)).value();
  };
  return joined(map_each(sizes, witness), captures);
}

ir::Values Lifted::call(BuilderState& state, const ir::Values& arguments) const {
  ir::Builder& builder = state.frame->builder;
  state.function(name).is_called = true;
  return builder.call(name, signature, joined(environment(builder), arguments));
}

Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const std::optional<ir::Types>& results, const LiftedBody& body) {
  ir::Builder& builder = state.frame->builder;
  Lifted function;
  while (true) {
    const ir::Types environment =
        joined(map_each(function.sizes, witness_of), builder.types(function.captures));
    function.name = state.unused_name(stem);
    function.signature = {joined(environment, params), results.value_or(ir::Types{})};
    Declaration& declared = state.add_function(function.name, {.signature = function.signature});
    const size_t serial = declared.serial;
    try {
      ir::Region region =
          builder.region(params, [&](const ir::Values& given) { return body(function, given); });
      const ir::Values values = capture(builder, region, function);
      const bool captures_are_complete = function.environment_size() == environment.size();
      if (captures_are_complete || !declared.is_called) {
        declared.definition = extract(builder, std::move(region), values, function, results);
        declared.signature = function.signature = declared.definition->signature;
        return function;
      }
    } catch (...) {
      forget_since(state, serial);
      throw;
    }
    forget_since(state, serial);
  }
}

Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const GraphBuilder::Body& body) {
  return lift(state, stem, params, std::nullopt,
              [&](const Lifted&, const ir::Values& given) { return state.adapted(body)(given); });
}

}  // namespace minitvm::builder
