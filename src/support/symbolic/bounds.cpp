#include "support/symbolic/bounds.h"

#include <algorithm>
#include <numeric>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using Kind = Atom::Kind;

/// dim = slope * atom + rest, where the slope may hold further powers of the atom.
struct Line {
  Dim slope;
  Dim rest;
};

Line line_in(const Dim& dim, const AtomPtr& atom) {
  Dim slope;
  for (const Term& term : dim.terms()) slope += exact_quotient(term, {1, {atom}}).value_or(0);
  return {slope, dim - slope * dim_of(atom)};
}

/// Among the atoms that pass `test`, returns one that no other holds in its operands.
template <class F>
AtomPtr outermost_atom(const Dim& dim, const F& test) {
  AtomPtr last;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if ((!last || std::is_gt(compare(*atom, *last))) && test(atom)) last = atom;
    }
  }
  return last;
}

/// Proves dim >= 0 by replacing its outermost atom with whichever of its bounds is worst, again
/// and again. Minima and maxima branch, so the effort is capped.
class Prover {
 public:
  bool nonnegative(const Dim& dim) {
    const Interval range = dim.range();
    if (range.low >= 0) return true;
    if (range.high < 0 || --fuel_ < 0) return false;
    const AtomPtr atom = outermost_atom(dim, [](const AtomPtr&) { return true; });
    const Line line = line_in(dim, atom);
    const bool rising = nonnegative(line.slope);
    if (!rising && !nonnegative(-line.slope)) return false;
    if (through_operands(*atom, line, rising)) return true;
    const int64_t worst = rising ? atom->range.low : atom->range.high;
    return worst > -kMaxExtent && worst < kMaxExtent && nonnegative(line.slope * worst + line.rest);
  }

 private:
  bool through_operands(const Atom& atom, const Line& line, bool rising) {
    const auto holds_at = [&](const Dim& x) { return nonnegative(line.slope * x + line.rest); };
    switch (atom.kind) {
      case Kind::Symbol: return !rising && !atom.operands.empty() && holds_at(atom.operands[0] - 1);
      case Kind::FloorDiv: return through_division(atom, line, rising);
      case Kind::Min:
      case Kind::Max:
        return rising == (atom.kind == Kind::Min) ? std::ranges::all_of(atom.operands, holds_at)
                                                  : std::ranges::any_of(atom.operands, holds_at);
    }
    return false;
  }

  /// Bounds a floor division by the fact that b * floordiv(a, b) lies in [a - b + 1, a].
  bool through_division(const Atom& atom, const Line& line, bool rising) {
    const Dim& a = atom.operands[0];
    const Dim& b = atom.operands[1];
    const Dim worst = rising ? a - b + 1 : a;
    if (!b.as_constant()) {
      const Dim times = floordiv(line.slope, b);
      if (times * b == line.slope) return nonnegative(times * worst + line.rest);
    }
    // The dim is an integer, so it is enough that b times it exceeds -b.
    return nonnegative(line.slope * worst + line.rest * b + b - 1);
  }

  int fuel_ = 48;
};

std::optional<Dim> bound(const Dim& dim, const SymbolSet& varying, bool upper);

bool varies(const Dim& dim, const SymbolSet& varying) {
  return std::ranges::any_of(symbols_of(dim),
                             [&](const Symbol& symbol) { return varying.contains(symbol); });
}

std::optional<Dim> bound_atom(const Atom& atom, const SymbolSet& varying, bool upper) {
  if (atom.kind == Kind::Symbol) return upper ? atom.operands.at(0) - 1 : 0;
  if (atom.kind == Kind::FloorDiv && varies(atom.operands[1], varying)) return std::nullopt;
  Dims operands;
  for (const Dim& operand : atom.operands) {
    const auto extreme = bound(operand, varying, upper);
    if (!extreme) return std::nullopt;
    operands.push_back(*extreme);
  }
  return rebuild(atom.kind, operands);
}

std::optional<Dim> bound(const Dim& dim, const SymbolSet& varying, bool upper) {
  const AtomPtr atom =
      outermost_atom(dim, [&](const AtomPtr& one) { return varies(dim_of(one), varying); });
  if (!atom) return dim;
  const auto [slope, rest] = line_in(dim, atom);
  const bool rising = is_nonnegative(slope);
  if (!rising && !is_nonnegative(-slope)) return std::nullopt;
  const auto extreme = bound_atom(*atom, varying, upper == rising);
  return extreme ? bound(slope * *extreme + rest, varying, upper) : std::nullopt;
}

}  // namespace

bool is_nonnegative(const Dim& dim) { return is_at_most(0, dim); }

bool is_at_most(const Dim& a, const Dim& b) {
  if (a.range().high <= b.range().low && a.range().high != INT64_MAX &&
      b.range().low != INT64_MIN) {
    return true;
  }
  try {
    return Prover().nonnegative(b - a);
  } catch (const Error&) {
    return a == b;  // the proof overflowed, which says nothing of the claim
  }
}

std::optional<Dim> lower_bound(const Dim& dim, const SymbolSet& varying) {
  return bound(dim, varying, false);
}

std::optional<Dim> upper_bound(const Dim& dim, const SymbolSet& varying) {
  return bound(dim, varying, true);
}

bool mentions_any(const Dim& dim, const Symbols& symbols) {
  return std::ranges::any_of(symbols, [&](const Symbol& symbol) { return mentions(dim, symbol); });
}

int64_t common_factor(const Dim& dim) {
  int64_t common = dim.constant_term();
  for (const Term& term : dim.terms()) common = std::gcd(common, term.coefficient);
  return std::max<int64_t>(std::abs(common), 1);
}

std::optional<Dim> exact_quotient(const Term& term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return std::nullopt;
  std::vector<AtomPtr> factors = term.factors;
  for (const AtomPtr& wanted : divisor.factors) {
    const auto found = std::ranges::find_if(
        factors, [&](const AtomPtr& atom) { return std::is_eq(compare(*atom, *wanted)); });
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  return floordiv(term.coefficient, divisor.coefficient) * Dim(Term{1, std::move(factors)});
}

}  // namespace minitvm
