// Floor division, minimum and maximum, each simplified as it is made.

#include <algorithm>
#include <numeric>

#include "support/base/checked.h"
#include "support/base/containers.h"
#include "support/symbolic/bounds.h"
#include "support/symbolic/dim.h"
#include "support/symbolic/length.h"

namespace minitvm {
namespace {

using Kind = Atom::Kind;

Dim make_atom(Kind kind, Dims operands, Interval range) {
  if (range.low == range.high) return range.low;
  Atom atom{.kind = kind, .operands = std::move(operands), .range = range};
  for (const Dim& operand : atom.operands) {
    for (const Term& term : operand.terms()) {
      for (const AtomPtr& inner : term.factors) {
        atom.serial = std::max(atom.serial, inner->serial);
        atom.depth = std::max(atom.depth, inner->depth + 1);
      }
    }
  }
  Dim made = dim_of(std::make_shared<const Atom>(std::move(atom)));
  expect_length_in_limit(length_of(made));
  return made;
}

bool lies_below(const Dim& dim, const Dim& limit) {
  return is_nonnegative(dim) && is_nonnegative(limit - dim - 1);
}

Dim floordiv_atom(const Dim& a, const Dim& b) {
  if (lies_below(a, b)) return 0;
  const Interval top = a.range();
  const int64_t least = std::max<int64_t>(b.range().low, 1);
  const int64_t most = std::max(b.range().high, least);
  Interval range;
  if (top.low != INT64_MIN) range.low = floor_div(top.low, top.low < 0 ? least : most);
  if (top.high != INT64_MAX) range.high = floor_div(top.high, top.high < 0 ? most : least);
  return make_atom(Kind::FloorDiv, {a, b}, range);
}

struct Division {
  Dim quotient;
  Dim remainder;
};

/// Takes out the terms that `divisor` divides.
Division divide_terms(const Dim& dim, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : dim.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
    }
  }
  const int64_t constant = dim.constant_term();
  return {Dim(floor_div(constant, divisor), std::move(whole)),
          Dim((constant % divisor) + (constant % divisor < 0 ? divisor : 0), std::move(rest))};
}

Dim floordiv_by_constant(const Dim& dim, int64_t divisor) {
  const auto [quotient, rest] = divide_terms(dim, divisor);
  // (g*x + r) / (g*c) = x / c when r lies in [0, g).
  for (const Term& term : rest.terms()) {
    const int64_t common = std::gcd(term.coefficient % divisor, divisor);
    if (common == 1) continue;
    const auto [coarse, fine] = divide_terms(rest, common);
    if (lies_below(fine, common)) return quotient + floordiv(coarse, divisor / common);
  }
  // (x/b + y) / c = (x + b*y) / (b*c)
  for (const Term& term : rest.terms()) {
    const Atom& inner = *term.factors[0];
    if (term.coefficient != 1 || term.factors.size() != 1 || inner.kind != Kind::FloorDiv) continue;
    const Dim& by = inner.operands[1];
    if (!by.as_constant() || by.constant_term() > kMaxExtent / divisor) continue;
    return quotient + floordiv(inner.operands[0] + by * (rest - Dim(term)), by * divisor);
  }
  return quotient + floordiv_atom(rest, divisor);
}

/// Polynomial long division. The last term of a Dim leads it in a graded order, so this ends.
Division divide(const Dim& dim, const Dim& divisor) {
  const Term& leading = divisor.terms().back();
  Division division{0, dim};
  for (size_t i = dim.terms().size(); i-- > 0;) {
    const auto part = exact_quotient(division.remainder.terms()[i], leading);
    if (!part) continue;
    division = {division.quotient + *part, division.remainder - *part * divisor};
    i = division.remainder.terms().size();
  }
  return division;
}

Dim extreme(Kind kind, const Dims& operands) {
  const bool least = kind == Kind::Min;
  Dims kept;
  for (const Dim& operand : operands) {
    const Atom* atom = operand.as_atom();
    for (const Dim& next : atom != nullptr && atom->kind == kind ? atom->operands : Dims{operand}) {
      const auto beats = [&](const Dim& a, const Dim& b) {
        return least ? is_at_most(a, b) : is_at_most(b, a);
      };
      if (std::ranges::any_of(kept, [&](const Dim& old) { return beats(old, next); })) continue;
      std::erase_if(kept, [&](const Dim& old) { return beats(next, old); });
      kept.push_back(next);
    }
  }
  if (kept.size() == 1) return kept[0];
  std::ranges::sort(kept, [](const Dim& a, const Dim& b) { return std::is_lt(a.compare(b)); });
  const auto better = [&](int64_t a, int64_t b) { return (a < b) == least ? a : b; };
  Interval range = kept[0].range();
  for (const Dim& dim : kept) {
    range = {better(range.low, dim.range().low), better(range.high, dim.range().high)};
  }
  return make_atom(kind, std::move(kept), range);
}

}  // namespace

Dim floordiv(const Dim& a, const Dim& b) {
  if (const auto divisor = b.as_constant()) {
    if (*divisor < 0) return floordiv(-a, -b);
    return *divisor <= 1 ? a : floordiv_by_constant(a, *divisor);
  }
  const auto [quotient, rest] = divide(a, b);
  if (rest == 0) return quotient;
  // Dividing by a sum leaves a longer remainder, which pays only if it then vanishes.
  const bool by_sum = b.terms().size() > 1 || b.constant_term() != 0;
  return by_sum && !lies_below(rest, b) ? floordiv_atom(a, b) : quotient + floordiv_atom(rest, b);
}

Dim ceildiv(const Dim& a, const Dim& b) { return floordiv(a + b - 1, b); }
Dim mod(const Dim& a, const Dim& b) { return a - b * floordiv(a, b); }
Dim min(const Dim& a, const Dim& b) { return rebuild(Kind::Min, {a, b}); }
Dim max(const Dim& a, const Dim& b) { return rebuild(Kind::Max, {a, b}); }

Dim rebuild(Kind kind, const Dims& operands) {
  switch (kind) {
    case Kind::FloorDiv: return floordiv(operands[0], operands[1]);
    case Kind::Min:
    case Kind::Max: return extreme(kind, operands);
    case Kind::Symbol: break;
  }
  internal_error("a symbol has no operands to be rebuilt from");
}

}  // namespace minitvm
