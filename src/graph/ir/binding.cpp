#include "graph/ir/binding.h"

#include "graph/ir/rank.h"
#include "support/base/error.h"

namespace minitvm::ir {
namespace {

void expect_ranks_in_limit(const Types& types) {
  for (const Type& type : types) {
    check_rank(type.rank());
    expect_ranks_in_limit(type.elements);
  }
}

}  // namespace

Symbols new_symbols(const Types& types, const std::function<bool(const Symbol&)>& in_scope) {
  expect_ranks_in_limit(types);
  Symbols bound = bare_symbols(types);
  std::erase_if(bound, in_scope);
  for (const Dim& extent : extents_of(types)) {
    if (never(at_most(0, extent))) fail("{} has a negative extent", to_string(types));
    for (const Symbol& symbol : symbols_of(extent)) {
      if (!in_scope(symbol) && !contains(bound, symbol)) {
        fail("the size '{}' must first be an extent on its own", symbol.name());
      }
    }
  }
  return bound;
}

Require within_range(const Dim& extent, const Symbol& symbol) {
  const auto [low, high] = symbol.range();
  // Every extent is known to lie in [0, kMaxExtent], so only tighter limits need a check.
  Condition inside;
  if (low > 0) inside = inside & at_most(low, extent);
  if (high < kMaxExtent) inside = inside & at_most(extent, high);
  return {inside, "an extent of {} is outside the range of {} to {}", {extent, low, high}};
}

}  // namespace minitvm::ir
