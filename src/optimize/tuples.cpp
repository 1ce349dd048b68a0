// Every node that would carry a tuple takes it apart, and puts it together again on the other
// side. Each `element` then reads a `tuple` that is in sight, which `simplify` sees through.

#include "optimize/passes.h"
#include "optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

Types leaves(const Types& types) {
  Types flat;
  for (const Type& type : types) {
    append(flat, type.kind == Type::Kind::Tuple ? leaves(type.elements) : Types{type});
  }
  return flat;
}

Values take_apart(Builder& builder, const Values& values) {
  Values flat;
  for (const Value value : values) {
    const Type& type = builder.type(value);
    if (type.kind != Type::Kind::Tuple) flat.push_back(value);
    for (int64_t i = 0; i < std::ssize(type.elements); ++i) {
      append(flat, take_apart(builder, {builder.apply(Element{i}, {value})}));
    }
  }
  return flat;
}

Values put_together(Builder& builder, const Types& types, Values::const_iterator& next) {
  return map_each(types, [&](const Type& type) {
    return type.kind == Type::Kind::Tuple
               ? builder.apply(Tuple{}, put_together(builder, type.elements, next))
               : *next++;
  });
}

Values put_together(Builder& builder, const Types& types, const Values& flat) {
  auto next = flat.begin();
  return put_together(builder, types, next);
}

Values splice_flat(Rewriter& rewriter, const Region& region, const Values& flat) {
  Builder& builder = rewriter.builder();
  const Values params = put_together(builder, rewriter.from().types_of(region.params), flat);
  return take_apart(builder, rewriter.splice(region, params));
}

Values flatten_node(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
  if (!node.is<Pack, Unpack, Call, If, While, Scan>()) return rewriter.copy(node, op, operands);
  Builder& b = rewriter.builder();
  const Values flat = take_apart(b, operands);
  const Types results = rewriter.translate(node.results);
  const auto body = [&](size_t i) -> Builder::Body {
    return [&, i](const Values& params) { return splice_flat(rewriter, node.regions[i], params); };
  };
  const Values made = std::visit(
      Overloaded{
          [&](const Unpack& unpack) { return b.emit(Unpack{leaves(unpack.types)}, flat); },
          [&](const Call& call) { return b.emit(Call{call.callee, leaves(call.types)}, flat); },
          [&](const If&) { return b.branch(flat[0], body(0), body(1)); },
          [&](const While&) { return b.loop(flat, body(0), body(1), leaves(results)); },
          [&](const Scan& scan) {
            const Types carried = leaves(part(results, 0, scan.carries));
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
    const Values params = map_each(leaves(function.signature.params),
                                   [&](const Type& type) { return builder.parameter(type); });
    Rewriter rewriter(function, builder, flatten_node);
    const Values results = splice_flat(rewriter, function.body, params);
    result.functions.push_back(
        builder.finish(function.name, results, leaves(function.signature.results)));
  }
  return result;
}

}  // namespace minitvm::optimize
