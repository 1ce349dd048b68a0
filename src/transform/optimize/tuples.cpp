// Every node that would carry a tuple takes it apart, and puts it together again on the other
// side. Each `element` then reads a `tuple` that is in sight, which `simplify` sees through.

#include "graph/ir/tuples.h"
#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

Values splice_flat(Rewriter& rewriter, const Region& region, const Values& flat) {
  Builder& builder = rewriter.builder();
  const Values params = put_together(builder, rewriter.from().types_of(region.params), flat);
  return take_apart(builder, rewriter.splice(region, params));
}

Values flatten_node(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
  const bool is_barrier = is_tagged(node, kBarrier);
  if (!is_barrier && !node.is<Pack, Unpack, Call, If, While, Scan>())
    return rewriter.copy(node, op, operands);
  Builder& b = rewriter.builder();
  const Values flat = take_apart(b, operands);
  const Types results = rewriter.translate(node.results);
  const auto body = [&](size_t i) -> Builder::Body {
    return [&, i](const Values& params) { return splice_flat(rewriter, node.regions[i], params); };
  };
  const Values made = std::visit(
      Overloaded{
          [&](const Unpack& unpack) { return b.emit(Unpack{leaf_types(unpack.types)}, flat); },
          [&](const Call& call) { return b.emit(Call{call.callee, leaf_types(call.types)}, flat); },
          [&](const Composite& barrier) { return b.composite(barrier, flat, std::identity()); },
          [&](const If&) { return b.branch(flat[0], body(0), body(1)); },
          [&](const While&) { return b.loop(flat, body(0), body(1), leaf_types(results)); },
          [&](const Scan& scan) {
            const Types carried = leaf_types(part(results, 0, scan.carries));
            return b.scan({std::ssize(carried), scan.length, scan.reverse}, flat, body(0), carried);
          },
          [&](const auto&) { return b.emit(op, flat); },
      },
      op);
  return put_together(b, results, made);
}

}  // namespace

Module flatten_tuples(const Module& module) {
  Module result{{}, module.inputs, module.outputs};
  for (const Function& function : module.functions) {
    Builder builder;
    const Values params = builder.parameters(leaf_types(function.signature.params));
    Rewriter rewriter(function, builder, flatten_node);
    const Values results = splice_flat(rewriter, function.body, params);
    result.functions.push_back(
        builder.finish(function.name, results, leaf_types(function.signature.results)));
  }
  return result;
}

}  // namespace minitvm::optimize
