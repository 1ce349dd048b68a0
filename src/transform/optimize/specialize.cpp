#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

std::string listed(const std::vector<std::string>& names) {
  return names.empty() ? "none" : "'" + join(names, "', '") + "'";
}

void fix(Substitution& sizes, const Symbol& symbol, int64_t value) {
  if (value < std::max<int64_t>(symbol.range().low, 0) || value > symbol.range().high) {
    fail("the size '{}' cannot be {}", symbol.name(), value);
  }
  const Dim& known = sizes.emplace(symbol, value).first->second;
  if (known != value) {
    fail("the size '{}' is fixed to both {} and {}", symbol.name(), to_string(known), value);
  }
}

Substitution fixed_sizes(const Module& module, const Bindings& bindings) {
  const Function& entry = module.entry();
  Substitution sizes;
  const auto size_names = map_each(entry.body.binds, std::mem_fn(&Symbol::name));
  for (const auto& [name, value] : bindings.dims) {
    if (!contains(size_names, name)) {
      fail("the model has no size named '{}'; it has {}{}", name, listed(size_names),
           suggestion(name, size_names));
    }
    for (const Symbol& symbol : entry.body.binds) {
      if (symbol.name() == name) fix(sizes, symbol, value);
    }
  }

  std::vector<std::string> input_names;
  for (const Input& input : module.inputs) {
    if (!input.weight) input_names.push_back(input.name);
  }
  for (const auto& [name, shape] : bindings.shapes) {
    if (!contains(input_names, name)) {
      fail("the model has no input named '{}'; it has {}{}", name, listed(input_names),
           suggestion(name, input_names));
    }
  }
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Input& input = module.inputs[i];
    const auto given = bindings.shapes.find(input.name);
    if (given == bindings.shapes.end() && (!input.weight || bindings.kept.contains(input.name))) {
      continue;
    }
    const Shape& shape = input.weight ? input.weight->shape() : given->second;
    const Dims& declared = entry.signature.params[i].shape;
    for (size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
      if (const auto symbol = declared[axis].as_symbol()) fix(sizes, *symbol, shape[axis]);
    }
    if (substitute(declared, sizes) != to_dims(shape)) {
      fail("input '{}' cannot have the shape {}: the model takes {}", input.name, to_string(shape),
           to_string(declared));
    }
  }
  return sizes;
}

/// A seed that has been given a value of its own stays fixed.
Value value_of_weight(Builder& builder, const Input& input) {
  const Constant constant{input.weight.value()};
  if (input.name != kSeedWeight || constant.value != Tensor(DataType::UInt64, {})) {
    return builder.apply(constant);
  }
  Region zero = builder.region({}, [&](const Values& /*none*/) { return builder.emit(constant); });
  return builder.emit(Composite{std::string(kSeed)}, {}, moved(std::move(zero)))[0];
}

}  // namespace

Module specialize(const Module& module, const Bindings& bindings) {
  const Function& entry = module.entry();
  const Types types = substitute(entry.signature.params, fixed_sizes(module, bindings));
  Module result{module.functions, {}, module.outputs};
  Builder builder;
  Values arguments;
  for (size_t i = 0; i < types.size(); ++i) {
    const Input& input = module.inputs[i];
    if (input.weight && !bindings.kept.contains(input.name)) {
      arguments.push_back(value_of_weight(builder, input));
    } else {
      arguments.push_back(builder.parameter(types[i]));
      result.inputs.push_back({input.name});
    }
  }
  const Values results = Rewriter(entry, builder).splice(entry.body, arguments);
  result.functions[0] = builder.finish(entry.name, results);
  return result;
}

}  // namespace minitvm::optimize
