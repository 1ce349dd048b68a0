#include "graph/ir/tuples.h"

namespace minitvm::ir {
namespace {

Values assemble(Builder& builder, const Types& types, Values::const_iterator& next) {
  return map_each(types, [&](const Type& type) {
    return type.kind == Type::Kind::Tuple
               ? builder.apply(Tuple{}, assemble(builder, type.elements, next))
               : *next++;
  });
}

}  // namespace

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

Values put_together(Builder& builder, const Types& types, const Values& flat) {
  auto next = flat.begin();
  return assemble(builder, types, next);
}

}  // namespace minitvm::ir
