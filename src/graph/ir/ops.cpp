#include "graph/ir/ops.h"

#include "support/base/hash.h"

namespace minitvm::ir {
namespace {

void for_each_dim(Op& op, const std::function<void(Dim&)>& f) {
  const auto visit = Overloaded{
      [&](std::string_view, Dim& dim) { f(dim); },
      [&](std::string_view, Dims& dims) { std::ranges::for_each(dims, f); },
      [&](std::string_view, Types& types) {
        Dims extents = extents_of(types);
        std::ranges::for_each(extents, f);
        types = with_extents(types, extents);
      },
      [](std::string_view, auto&) {},
  };
  std::visit([&](auto& kind) { kind.attributes(visit); }, op);
}

}  // namespace

std::string name_of(const Op& op) {
  return std::visit(Overloaded{
                        [](const Map& map) { return std::string(name_of(map.op)); },
                        [](const Composite& composite) { return composite.tag; },
                        [](const auto& kind) { return std::string(kind.kName); },
                    },
                    op);
}

Op substitute(Op op, const Substitution& values) {
  for_each_dim(op, [&](Dim& dim) { dim = substitute(dim, values); });
  return op;
}

void collect_symbols(const Op& op, SymbolSet& symbols) {
  Op copy = op;
  for_each_dim(copy, [&](const Dim& dim) { collect_symbols(dim, symbols); });
}

uint64_t hash(const Op& op) {
  uint64_t seed = op.index();
  if (const auto* constant = std::get_if<Constant>(&op)) {
    // Hashing a sample of the elements tells nearly all constants apart, and costs nothing on large
    // weights.
    const Tensor& value = constant->value;
    for (int64_t i = 0; i < value.size(); i += (value.size() / 16) + 1) {
      seed = hash_combine(seed, element(value, i).bits());
    }
  }
  Op copy = op;
  for_each_dim(copy, [&](const Dim& dim) { seed = hash_combine(seed, dim.hash()); });
  return seed;
}

}  // namespace minitvm::ir
