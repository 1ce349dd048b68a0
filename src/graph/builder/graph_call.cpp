// Copying a finished graph into one that is being built.

#include "graph/builder/builder_state.h"
#include "graph/ir/binding.h"
#include "graph/ir/infer.h"
#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using Renaming = std::map<std::string, std::string>;

/// Functions are named by calls, and by a composite that has its own derivative.
ir::Op renamed(ir::Op op, const Renaming& names) {
  if (auto* call = std::get_if<ir::Call>(&op)) call->callee = names.at(call->callee);
  if (auto* composite = std::get_if<ir::Composite>(&op)) {
    for (auto& [key, setting] : composite->settings) {
      auto* name = std::get_if<std::string>(&setting);
      if (name != nullptr && composite->tag == ir::kCustomVjp && names.contains(*name)) {
        *name = names.at(*name);
      }
    }
  }
  return op;
}

void expect_fit(ir::Builder& builder, const ir::Module& module, const ir::Values& arguments) {
  const ir::Types& params = module.entry().signature.params;
  const ir::Types given = builder.types(arguments);
  for (size_t i = 0; i < params.size(); ++i) {
    if (ir::same_structure({params[i]}, {given[i]})) continue;
    fail("the input '{}' is {}, not {}", module.inputs[i].name, to_string(params[i]),
         to_string(given[i]));
  }
  const Substitution sizes = match(bare_symbols(params), params, given);
  for (size_t i = 0; i < params.size(); ++i) {
    const ir::Require fit = ir::equal_extents(substitute(params[i].shape, sizes), given[i].shape,
                                              "an input of a graph has the shape {}, not {}");
    if (never(fit.condition)) fail("'{}': {}", module.inputs[i].name, describe(fit));
    builder.require(fit);
  }
  for (const auto& [symbol, extent] : sizes) builder.require(ir::within_range(extent, symbol));
}

ir::Values arguments_of(builder::Frame& frame, const Graph& graph, const Values& inputs,
                        std::map<std::string, Value> weights) {
  if (const size_t count = graph.inputs().size(); inputs.size() != count) {
    fail("the graph takes {} inputs, not {}", count, inputs.size());
  }
  auto next = inputs.begin();
  const ir::Values arguments = map_each(module_of(graph).inputs, [&](const ir::Input& input) {
    if (!input.weight) return frame.unwrap(*next++);
    const auto replaced = weights.extract(input.name);
    return replaced ? frame.unwrap(replaced.mapped())
                    : frame.builder.apply(ir::Constant{*input.weight});
  });
  if (const auto& source = onnx_source_of(graph)) {
    std::erase_if(weights,
                  [&](const auto& given) { return source->unused_weights.contains(given.first); });
  }
  if (!weights.empty()) fail("the graph has no weight named '{}'", weights.begin()->first);
  return arguments;
}

}  // namespace

Values GraphBuilder::call(const Graph& graph, const Values& inputs,
                          const std::map<std::string, Value>& weights) {
  State& self = state_of(*this);
  builder::Frame& frame = *self.frame;
  const ir::Module& module = module_of(graph);
  const ir::Values arguments = arguments_of(frame, graph, inputs, weights);
  expect_fit(frame.builder, module, arguments);

  const auto functions = std::span(module.functions).subspan(1);
  Renaming names;
  for (const ir::Function& function : functions) {
    const std::string& name = names[function.name] = self.unused_name(function.name);
    self.add_function(name, {.signature = function.signature});
  }
  const auto rule = [&](ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                        const ir::Values& operands) {
    return rewriter.copy(node, renamed(op, names), operands);
  };
  for (const ir::Function& function : functions) {
    const std::string& name = names.at(function.name);
    self.function(name).definition.emplace(rewrite(function, rule)).name = name;
  }
  const ir::Function& entry = module.entry();
  return frame.wrap(ir::Rewriter(entry, frame.builder, rule).splice(entry.body, arguments));
}

}  // namespace minitvm
