#include "transform/batching/example.h"

#include "graph/ir/rewriter.h"
#include "transform/batching/composites.h"
#include "transform/batching/variation.h"

namespace minitvm::batching {

using namespace ir;

namespace {

Function detached(Builder& builder, const Types& params, const Builder::Body& body) {
  Region region = builder.region(params, body);
  Function function = builder.history({}, {});
  function.body = std::move(region);
  return function;
}

/// Whether the function has a body, as have all that it calls, and none of them is recursive.
bool can_inline(const Library& library, const std::string& name,
                const std::vector<std::string>& callers = {}) {
  const Function* function = library.find(name);
  return function != nullptr && !contains(callers, name) &&
         !any_node(function->body, [&](const Node& node) {
           return node.is<Call>() &&
                  !can_inline(library, node.as<Call>()->callee, joined(callers, {name}));
         });
}

}  // namespace

Function trace_example(Builder& builder, const Library& library, const Batch& operands,
                       const Builder::Body& body) {
  const Types params = map_each(operands, [&](const Batched& x) {
    Type type = builder.type(x.value);
    if (x.is_batched) type.shape = part(type.shape, 1);
    return type;
  });
  Function example = detached(builder, params, body);
  // Each round opens the calls that the round before brought in.
  while (true) {
    const Variation varies(example, batched_params(example, operands));
    const auto must_open = [&](const Node& node) {
      if (!node.is<Call, Composite>() || !varies.reaches(node)) return false;
      return node.is<Call>() ? can_inline(library, node.as<Call>()->callee)
                             : tagging_of(example, node, varies) == Tagging::Dropped;
    };
    if (!any_node(example.body, must_open)) return example;
    const auto rule = [&](Rewriter& rewriter, const Node& node, const Op& op, const Values& given) {
      if (!must_open(node)) return rewriter.copy(node, op, given);
      if (node.is<Composite>()) return rewriter.splice(node.regions[0], given);
      const Function& callee = *library.find(node.as<Call>()->callee);
      return Rewriter(callee, builder).splice(callee.body, given);
    };
    example = detached(builder, params, [&](const Values& given) {
      return Rewriter(example, builder, rule).splice(example.body, given);
    });
  }
}

Values batched_params(const Function& example, const Batch& operands) {
  Values params;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].is_batched) params.push_back(example.body.params[i]);
  }
  return params;
}

}  // namespace minitvm::batching
