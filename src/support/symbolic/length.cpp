#include "support/symbolic/length.h"

#include "support/base/error.h"

namespace minitvm {

size_t length_of(const Dim& dim) {
  size_t length = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      ++length;
      if (atom->kind == Atom::Kind::Symbol) continue;
      for (const Dim& operand : atom->operands) length += length_of(operand);
    }
  }
  return length;
}

bool is_long(const Dim& dim) {
  constexpr size_t kLongest = 32;
  return length_of(dim) > kLongest;
}

void expect_length_in_limit(size_t length) {
  constexpr size_t kLimit = 1 << 16;
  if (length > kLimit) fail("the formula for a size is longer than the limit of {}", kLimit);
}

Dim shortened(const Dim& dim, const Dims& extents) {
  Substitution narrower;
  Substitution back;
  for (const Dim& extent : extents) {
    if (extent.terms().size() != 1 || extent.terms()[0].coefficient < 0) continue;
    const auto& [slope, factors] = extent.terms()[0];
    const auto symbol = Dim(Term{1, factors}).as_symbol();
    if (!symbol) continue;
    const auto [low, high] = symbol->range();
    const int64_t least = ceildiv(-Dim(extent.constant_term()), slope).constant_term();
    if (least <= low || least >= high) continue;
    const Symbol stand_in(symbol->name(), {least, high});
    narrower.emplace(*symbol, stand_in);
    back.emplace(stand_in, *symbol);
  }
  return substitute(substitute(dim, narrower), back);
}

}  // namespace minitvm
