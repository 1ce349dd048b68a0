#include "graph/ir/type.h"

#include <algorithm>

#include "support/base/error.h"

namespace minitvm::ir {
namespace {

template <class TypeList, class F>
void for_each_extent(TypeList& types, const F& f) {
  for (auto& type : types) {
    for (auto& extent : type.shape) f(extent);
    for_each_extent(type.elements, f);
  }
}

}  // namespace

std::string to_string(const Type& type, const SymbolNamer& name) {
  switch (type.kind) {
    case Type::Kind::Tensor: return std::string(name_of(type.dtype)) + to_string(type.shape, name);
    case Type::Kind::Tuple: return to_string(type.elements, name);
    case Type::Kind::Pack: break;
  }
  return "pack";
}

std::string to_string(const Types& types, const SymbolNamer& name) {
  return "(" + join(map_each(types, [&](const Type& type) { return to_string(type, name); })) + ")";
}

Types leaf_types(const Types& types) {
  Types leaves;
  for (const Type& type : types) {
    append(leaves, type.kind == Type::Kind::Tuple ? leaf_types(type.elements) : Types{type});
  }
  return leaves;
}

Dims extents_of(const Types& types) {
  Dims extents;
  for_each_extent(types, [&](const Dim& extent) { extents.push_back(extent); });
  return extents;
}

Types with_extents(Types types, const Dims& extents) {
  size_t next = 0;
  for_each_extent(types, [&](Dim& extent) { extent = extents.at(next++); });
  return types;
}

Symbols bare_symbols(const Types& types) {
  Symbols symbols;
  SymbolSet seen;
  for_each_extent(types, [&](const Dim& extent) {
    const auto symbol = extent.as_symbol();
    if (symbol && seen.insert(*symbol).second) symbols.push_back(*symbol);
  });
  return symbols;
}

Types substitute(const Types& types, const Substitution& values) {
  return with_extents(types, substitute(extents_of(types), values));
}

bool same_structure(const Types& a, const Types& b) {
  return std::ranges::equal(a, b, [](const Type& x, const Type& y) {
    return x.kind == y.kind && x.dtype == y.dtype && x.rank() == y.rank() &&
           same_structure(x.elements, y.elements);
  });
}

Substitution match(const Symbols& symbols, const Types& pattern, const Types& actual) {
  Substitution values;
  if (symbols.empty()) return values;
  const Dims wanted = extents_of(pattern);
  const Dims given = extents_of(actual);
  const SymbolSet sought(symbols.begin(), symbols.end());
  for (size_t i = 0; i < std::min(wanted.size(), given.size()); ++i) {
    const auto symbol = wanted[i].as_symbol();
    if (symbol && sought.contains(*symbol)) values.emplace(*symbol, given[i]);
  }
  ensure(values.size() == sought.size(), "a bound symbol is no extent of what binds it");
  return values;
}

}  // namespace minitvm::ir
